// An audio worklet that posts the microphone's samples as 16-bit PCM, a tenth of a second at a time.

registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    packet = new Int16Array(Math.round(sampleRate / 10));
    length = 0;

    process([channels]) {
      for (const sample of channels[0] ?? []) {
        this.packet[this.length++] = Math.round(Math.max(-1, Math.min(1, sample)) * 32767);
        if (this.length === this.packet.length) {
          this.port.postMessage(this.packet.slice());
          this.length = 0;
        }
      }
      return true;
    }
  },
);
