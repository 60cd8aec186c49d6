"""Prints as JSON what models make of some clips: `python light_probe.py MODEL... -- CLIP...`.

It uses only the public API, so that a bundle in the full install can be compared with its export
in the light one. Whatever a model refuses is recorded as null.
"""

import json
import sys

import numpy as np
import soundfile

from asrlab import AsrlabError, Recognizer

DECODERS = ("greedy", "beam", "attention", "rescore", "lexicon")
HOTWORDS = {"hotwords": ["left", "call me"], "new hotword": ["lemm"]}
PACKET_SAMPLES = 1700


def describe(transcript):
    words = [
        {"text": word.text, "start": float(word.start), "end": float(word.end)}
        for word in transcript.words or ()
    ]
    return {"text": transcript.text, "words": words}


def transcribe(model, clips, **options):
    recognizer = Recognizer.load(model, device="cpu", **options)
    return [describe(recognizer.transcribe(clip)) for clip in clips]


def stream(model, clips):
    live = Recognizer.load(model, device="cpu").stream(soundfile.info(clips[0]).samplerate)
    samples = np.concatenate([soundfile.read(clip, dtype="float32")[0] for clip in clips])
    results = []
    for start in range(0, len(samples), PACKET_SAMPLES):
        results += live.feed(samples[start : start + PACKET_SAMPLES])
    return [describe(result) for result in [*results, *live.finish()] if result.final]


def align(model, clips):
    recognizer = Recognizer.load(model, device="cpu")
    return [describe(recognizer.align(clip, recognizer.transcribe(clip).text)) for clip in clips]


def unless_refused(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except AsrlabError as error:
        print(error, file=sys.stderr)
        return None


def observe(model, clips):
    found = {"default": transcribe(model, clips)}
    for decoder in DECODERS:
        found[decoder] = unless_refused(transcribe, model, clips, decoder=decoder)
    for use, phrases in HOTWORDS.items():
        found[use] = unless_refused(transcribe, model, clips, hotwords=phrases, hotword_bonus=6)
    found["stream"] = unless_refused(stream, model, clips)
    found["align"] = unless_refused(align, model, clips)
    return found


if __name__ == "__main__":
    split = sys.argv.index("--")
    print(json.dumps([observe(model, sys.argv[split + 1 :]) for model in sys.argv[1:split]]))
