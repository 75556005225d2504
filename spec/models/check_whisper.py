"""Whisper against transformers, on speech that espeak-ng synthesises: features, logits, training and transcripts."""

from __future__ import annotations

import subprocess
from pathlib import Path

import encoders
import numpy as np
import soundfile
from check_encoders import follow, load_whole
from checker import Checker

MODELS = ["openai/whisper-tiny"]
SHORT = "The quick brown fox jumps over the lazy dog, and then it runs into the forest."
GERMAN = "Guten Morgen. Heute ist das Wetter sehr schön, und wir gehen in den Park."
LONG = """
    On Monday we walked to the harbour and watched the boats come in. The fishermen were tired, but they had a good
    catch. On Tuesday it rained all day, so we stayed at home and read books by the fire. My brother cooked a large
    pot of soup. On Wednesday the sun came out again. We took the train to the city, and visited the museum of
    natural history. The children liked the dinosaurs best. On Thursday I had to work, and I wrote letters until the
    evening. On Friday our friends arrived from the north, with a basket of apples and a bottle of wine. We talked
    until midnight. On Saturday everybody slept late. On Sunday we packed our bags, and drove home through the
    mountains.
"""


def speak(folder: Path, text: str, voice: str) -> tuple[Path, Path, np.ndarray]:
    """espeak-ng's file, at 22,050 samples a second; SoX's FLAC of it at 16,000; and the samples of that."""
    wav, flac = folder / "speech.wav", folder / "speech.flac"
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", wav, " ".join(text.split())], check=True)
    subprocess.run(["sox", "-V1", "-R", wav, "-r", "16000", flac], check=True)
    return wav, flac, soundfile.read(flac, dtype="float32")[0]


def transcribe(checker: Checker, folder: Path, sound: Path, options: dict[str, str | bool]) -> dict[str, object]:
    script = (
        "local folder = ... return require 'spec.models.encoders'.transcript(mx.models.load(folder), select(2, ...))"
    )
    return checker.lua(script, folder, sound, options)


def run(checker: Checker) -> None:
    for name in checker.models(MODELS):
        print(name, flush=True)
        folder, saved = Path(checker.fetch(name)), checker.scratch / "saved"
        wav, flac, samples = speak(checker.scratch, SHORT, "en-us")
        follow(checker, "speech", encoders.of_speech(folder, samples, 1e-5), folder, flac)
        checker.lua("local from, to = ... mx.models.load(from):save(to)", folder, saved)
        load_whole(saved)
        text = encoders.transcript(saved, samples, {})["text"]
        checker.report("resampled", f"{text!r}", transcribe(checker, folder, wav, {})["text"] == text)

        calls = [(SHORT, "en-us", {}), (LONG, "en-us", {})]
        if not name.endswith(".en"):
            calls += [(GERMAN, "de", {"timestamps": True}), (GERMAN, "de", {"language": "de", "task": "translate"})]
        for text, voice, options in calls:
            _, flac, samples = speak(checker.scratch, text, voice)
            expected, actual = encoders.transcript(folder, samples, options), transcribe(checker, folder, flac, options)
            is_same = all(actual[key] == expected[key] for key in expected if key != "options")
            figure = f"{len(expected['ids'])} tokens for {len(samples) / 16000:.0f} seconds of {voice} {options or ''}"
            checker.report("transcript", figure if is_same else f"{actual}, for {expected}", is_same)
