// The transcript on the page: a button for each word, which plays the recording from there.

const LEAD_SECONDS = 0.2; // a word begins a little before the time that a model gives it
const UNSPACED = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Thai}]/u;

export class Transcript {
  words = []; // each is {word, start, end}, in seconds
  text = "";
  #buttons = [];
  #tabStop = null; // the one word that Tab reaches
  #playing = null;

  constructor(box, list, partial, player, onError) {
    Object.assign(this, { box, list, partial, player, onError });
    list.addEventListener("click", (event) => this.#play(this.#buttons.indexOf(event.target)));
    list.addEventListener("keydown", (event) => this.#onKey(event));
    player.addEventListener("timeupdate", () => this.#markPlaying());
  }

  clear() {
    this.words = [];
    this.text = "";
    this.#buttons = [];
    this.#tabStop = null;
    this.list.replaceChildren();
    this.showPartial("");
  }

  // Add final text, with its timed words if the model gives any.
  add(text, words) {
    this.#keepingEndInView(() => {
      this.partial.textContent = "";
      if (!text) return;
      if (words) words.forEach((word) => this.#addWord(word));
      else this.list.append(`${text} `);
      this.text += separator(this.text, text) + text;
    });
  }

  showPartial(text) {
    if (text === this.partial.textContent.trim()) return;
    this.#keepingEndInView(() => (this.partial.textContent = separator(this.text, text) + text));
  }

  #addWord(word) {
    const button = document.createElement("button");
    button.type = "button";
    button.textContent = word.word;
    button.tabIndex = -1;
    this.list.append(separator(this.words.at(-1)?.word, word.word), button);
    this.words.push(word);
    this.#buttons.push(button);
    if (!this.#tabStop) this.#moveTabStop(button);
  }

  #keepingEndInView(change) {
    const { box } = this;
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    change();
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
  }

  #play(index) {
    if (index < 0 || !this.player.hasAttribute("src")) return;
    this.#moveTabStop(this.#buttons[index]);
    this.player.currentTime = Math.max(0, this.words[index].start - LEAD_SECONDS);
    this.player.play().catch((error) => {
      if (error.name === "NotSupportedError") this.onError("This browser cannot play that file.");
    });
  }

  #onKey(event) {
    if (event.key === "Escape") this.player.pause();
    const index = this.#buttons.indexOf(event.target);
    const right = getComputedStyle(this.list).direction === "rtl" ? -1 : 1;
    const targets = {
      ArrowRight: index + right,
      ArrowLeft: index - right,
      ArrowDown: index + 1,
      ArrowUp: index - 1,
      Home: 0,
      End: this.#buttons.length - 1,
    };
    const button = this.#buttons[targets[event.key]];
    if (!button) return;
    event.preventDefault();
    this.#moveTabStop(button);
    button.focus();
  }

  #moveTabStop(button) {
    if (this.#tabStop) this.#tabStop.tabIndex = -1;
    this.#tabStop = button;
    button.tabIndex = 0;
  }

  #markPlaying() {
    const latest = this.player.currentTime + LEAD_SECONDS + 0.001;
    const index = this.words.findLastIndex((word) => word.start <= latest);
    this.#playing?.removeAttribute("aria-current");
    this.#playing = this.#buttons[index];
    this.#playing?.setAttribute("aria-current", "true");
  }
}

// Return what goes between two texts: a space, except in scripts that are written without.
function separator(before, after) {
  if (!before || !after) return "";
  return UNSPACED.test(before.at(-1)) && UNSPACED.test(after[0]) ? "" : " ";
}
