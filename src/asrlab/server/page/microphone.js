// Sending the microphone to the server's WebSocket, and keeping what was sent for playback.

// Record until `signal` aborts or the server ends the stream. `onStart` is called once audio flows,
// and `onReply` with each of the server's messages. Returns the recording as a WAV file, its
// seconds, and whether the connection broke.
export async function record({ key, signal, onStart, onReply }) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give the microphone only to pages on localhost or HTTPS.");
  }
  const context = new AudioContext();
  let media;
  const release = () => media?.getTracks().forEach((track) => track.stop());
  try {
    media = await openMicrophone();
    await context.audioWorklet.addModule("capture.js");
    const socket = await connect(key);
    const closed = new Promise((resolve) => (socket.onclose = resolve));
    socket.onmessage = (event) => onReply(JSON.parse(event.data));
    socket.send(JSON.stringify({ config: { sample_rate: context.sampleRate, words: true } }));

    const packets = [];
    const mono = { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 };
    const capture = new AudioWorkletNode(context, "capture", mono);
    capture.port.onmessage = ({ data }) => {
      if (socket.readyState !== WebSocket.OPEN) return;
      packets.push(data);
      socket.send(data);
    };
    context.createMediaStreamSource(media).connect(capture);
    const stop = () => {
      capture.port.onmessage = null;
      release();
      socket.send(JSON.stringify({ eof: 1 }));
    };
    signal.addEventListener("abort", stop);
    media.getTracks()[0].onended = stop; // it was unplugged
    if (signal.aborted) stop();
    else onStart();

    const { wasClean } = await closed;
    signal.removeEventListener("abort", stop);
    return { ...asWav(packets, context.sampleRate), broke: !wasClean };
  } finally {
    release();
    context.close();
  }
}

async function openMicrophone() {
  // A browser's filters are made for calls, and models have not learnt from such audio.
  const audio = { echoCancellation: false, noiseSuppression: false };
  try {
    return await navigator.mediaDevices.getUserMedia({ audio });
  } catch (error) {
    throw new Error(`The microphone cannot be used: ${error.message}.`);
  }
}

function connect(key) {
  const address = new URL("ws", location.href);
  address.protocol = location.protocol.replace("http", "ws");
  if (key) address.searchParams.set("key", key); // a page cannot give a WebSocket headers
  const socket = new WebSocket(address);
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new Error("The server is full, has stopped, or needs its key."));
  });
}

function asWav(packets, rate) {
  const bytes = packets.reduce((sum, packet) => sum + packet.byteLength, 0);
  const parts = [
    ...["RIFF", Uint32Array.of(36 + bytes), "WAVEfmt ", Uint32Array.of(16)],
    Uint16Array.of(1, 1), // PCM, with one channel
    Uint32Array.of(rate, 2 * rate), // samples and bytes per second
    Uint16Array.of(2, 16), // bytes and bits per sample
    ...["data", Uint32Array.of(bytes), ...packets],
  ];
  return { wav: new Blob(parts, { type: "audio/wav" }), seconds: bytes / 2 / rate };
}
