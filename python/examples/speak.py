#!/usr/bin/env python3
"""Speak with a Piper voice, into a WAV file.

    speak.py "Convolutions are all you need."         text, which needs espeak-ng installed
    speak.py --phonemes "həlˈoʊ, wˈɜːld!"             IPA, which does not

A voice is fetched from the Hugging Face Hub, with the package huggingface_hub.
"""

import argparse
import json
import re
import shutil
import subprocess
import time
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung.onnx as onnxruntime

PAUSE = 0.25  # seconds after each sentence


def voice_files(voice: str) -> tuple[str, str]:
    """The paths of a voice's network and of its settings."""
    if voice.endswith(".onnx"):
        return voice, f"{voice}.json"
    from huggingface_hub import hf_hub_download

    parts = re.fullmatch(r"(([a-z]+)_\w+)-(\w+)-(\w+)", voice)
    if parts is None:
        raise SystemExit(f"{voice} is neither an .onnx file nor a name such as en_US-john-medium")
    locale, language, speaker, quality = parts.groups()
    file = f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"
    repository = "rhasspy/piper-voices"
    return hf_hub_download(repository, file), hf_hub_download(repository, f"{file}.json")


def pronounce(text: str, language: str) -> str:
    """The text in IPA. espeak-ng drops the punctuation, which the voice needs for its melody."""
    if shutil.which("espeak-ng") is None:
        raise SystemExit("text needs espeak-ng; install that, or give --phonemes")
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = []
    for words, mark in re.findall(r"(.+?)(?:([,.:;!?])+(?:\s+|$)|$)", " ".join(text.split())):
        sounds = subprocess.check_output(command, input=words, encoding="utf-8")
        clauses.append(" ".join(sounds.split()) + mark)
    return " ".join(clauses)


def synthesise(
    session: onnxruntime.InferenceSession, settings: dict[str, Any], sentence: str, speed: float
) -> NDArray[np.float32]:
    table, scales = settings["phoneme_id_map"], settings["inference"]
    # The voices were trained with ^ and $ around a sentence, and _ between its phonemes.
    symbols = "_".join(["^", *(symbol for symbol in sentence if symbol in table), "$"])
    ids = [number for symbol in symbols for number in table[symbol]]
    feed = {
        "input": [ids],
        "input_lengths": [len(ids)],
        "scales": [scales["noise_scale"], scales["length_scale"] / speed, scales["noise_w"]],
    }
    if settings["num_speakers"] > 1:
        feed["sid"] = [0]
    return session.run(None, feed)[0].ravel()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text")
    parser.add_argument("--phonemes", action="store_true", help="the text is IPA")
    parser.add_argument("--voice", default="en_US-ljspeech-medium", help="a name, or an .onnx file")
    parser.add_argument("--speed", type=float, default=1)
    parser.add_argument("--out", type=Path, default=Path("speech.wav"))
    args = parser.parse_args()
    if not args.text.strip() or not args.speed > 0:
        parser.error("it needs some text, and a speed above 0")

    network, settings_file = voice_files(args.voice)
    settings = json.loads(Path(settings_file).read_text("utf-8"))
    rate = settings["audio"]["sample_rate"]
    phonemes = args.text if args.phonemes else pronounce(args.text, settings["espeak"]["voice"])
    print(phonemes)

    session = onnxruntime.InferenceSession(network)
    start, pieces = time.perf_counter(), []
    for sentence in re.split(r"(?<=[.!?])\s+", phonemes.strip()):
        pieces.append(synthesise(session, settings, sentence, args.speed))
        pieces.append(np.zeros(round(PAUSE * rate), np.float32))
    sound, seconds = np.concatenate(pieces), time.perf_counter() - start

    samples = sound * (32767 / max(np.abs(sound).max(), 0.01))
    with wave.open(str(args.out), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(samples.astype(np.int16).tobytes())
    print(f"{args.out}: {len(sound) / rate:.1f} s of speech, made in {seconds:.1f} s")


if __name__ == "__main__":
    main()
