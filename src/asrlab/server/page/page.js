// The page's jobs: transcribing a file or the microphone, and saving the result.

import { record } from "./microphone.js";
import { Transcript } from "./transcript.js";

const $ = (id) => document.getElementById(id);
const say = (text) => ($("status").textContent = text);
const complain = (text) => ($("error").textContent = text);

const transcript = new Transcript($("transcript"), $("words"), $("partial"), $("player"), complain);
let key = "";
let hasPartialResults = true;
let job = null; // the latest: its recording's name and seconds, and the controller that ends it

// Make a request, and throw the server's own message if it fails.
async function call(path, options = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    $("sign-in").hidden = false;
    throw new Error(key ? "That API key is wrong." : "This server needs its API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function showModel() {
  const [model] = (await (await call("v1/models")).json()).data;
  $("model").textContent = model.id;
  hasPartialResults = model.partial_results;
  if (!$("sign-in").hidden) $("choose").focus();
  $("sign-in").hidden = true;
  complain("");
}

// End any job that is running, and run `work` on an empty page.
async function startJob(name, work) {
  job?.controller.abort();
  const mine = (job = { name, seconds: 0, controller: new AbortController() });
  transcript.clear();
  setAudio(null);
  complain("");
  $("result").hidden = false;
  try {
    await work(mine);
    if (job === mine) say(transcript.text ? `Transcribed ${name}.` : `No speech in ${name}.`);
  } catch (error) {
    if (job !== mine) return;
    say("");
    complain(error.message);
  }
  if (job === mine) $("result").hidden = !transcript.text;
}

function setAudio(blob) {
  const player = $("player");
  URL.revokeObjectURL(player.src);
  if (blob) player.src = URL.createObjectURL(blob);
  else player.removeAttribute("src");
  player.load();
  $("tools").hidden = !blob;
}

async function transcribeFile(file, mine) {
  say(`Transcribing ${file.name}…`);
  const body = new FormData();
  body.set("stream", "true");
  body.set("timestamp_granularities[]", "word");
  body.set("file", file);
  const { signal } = mine.controller;
  const response = await call("v1/audio/transcriptions", { method: "POST", body, signal });
  setAudio(file);
  for await (const event of readEvents(response)) {
    if (job !== mine) return;
    if (event.error) throw new Error(event.error.message);
    if (event.type === "transcript.text.done") {
      mine.seconds = event.duration;
      complain(event.warnings.join(". "));
      return;
    }
    transcript.add(event.delta.trim(), event.words);
  }
  throw new Error("The connection broke before the end of the recording.");
}

async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events) yield JSON.parse(event.slice("data: ".length));
  }
}

async function transcribeMicrophone(mine) {
  const onStart = () =>
    say(hasPartialResults ? "Listening…" : "Listening… Words appear at each pause.");
  const onReply = (reply) => {
    if (job !== mine) return;
    if ("partial" in reply) transcript.showPartial(reply.partial);
    if ("text" in reply) transcript.add(reply.text, reply.result);
    if (reply.error) complain(reply.error.message);
  };
  say("Opening the microphone…");
  showRecording(true);
  const { signal } = mine.controller;
  const recording = record({ key, signal, onStart, onReply });
  const { wav, seconds, broke } = await recording.finally(() => showRecording(false));
  if (job !== mine) return;
  mine.seconds = seconds;
  setAudio(wav);
  if (broke) complain("The connection broke, so the last words may be missing.");
}

function showRecording(isRecording) {
  $("record").textContent = isRecording ? "Stop" : "Use the microphone";
  $("record").classList.toggle("recording", isRecording);
}

async function save(format) {
  const { words, text } = transcript;
  let blob = new Blob([`${text}\n`], { type: "text/plain" });
  if (format !== "txt") {
    if (!words.length) throw new Error("Subtitles need word times, and this model gives none.");
    const duration = Math.max(job.seconds, words.at(-1).end);
    const body = JSON.stringify({ format, duration, words });
    const subtitles = await (await call("subtitles", { method: "POST", body })).blob();
    blob = new Blob([subtitles], { type: "application/octet-stream" }); // keeps the file's ending
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `${job.name.replace(/\.\w+$/, "")}.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function openFiles(files) {
  const [file] = files;
  if (!file) return;
  if (files.length > 1) complain("Drop one recording at a time.");
  else startJob(file.name, (mine) => transcribeFile(file, mine));
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  openFiles($("file").files);
  $("file").value = ""; // so that the same file can be chosen again
};
$("record").onclick = () => {
  if ($("record").classList.contains("recording")) job.controller.abort();
  else startJob("microphone", transcribeMicrophone);
};
document.ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  openFiles(event.dataTransfer.files);
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  showModel().catch((error) => complain(error.message));
};
for (const button of document.querySelectorAll("[data-save]")) {
  button.onclick = () => save(button.dataset.save).catch((error) => complain(error.message));
}
showModel().catch((error) => complain(error.message));
