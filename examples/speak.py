"""Speech from phonemes with a Piper voice, from ONNX. The length of the sound depends on the data.

pip install ".[examples]"
python examples/speak.py [--output speech.wav] [PHONEMES]

`espeak-ng -q --ipa "Some text"` prints the phonemes of a text.
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import xtir
from xtir.relax.frontend.onnx import from_onnx

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "ðə kəmpˈaɪlə spˈiːks fɔːɹ ɪtsˈɛlf."
START, PAUSE, END = "^", "_", "$"


def speak(model, voice, phonemes):
    """The samples, from -1 to 1."""
    symbols = PAUSE.join([START, *phonemes, END])
    ids = np.array([[number for symbol in symbols for number in voice["phoneme_id_map"][symbol]]], "int64")
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    lengths = np.array([ids.shape[1]], "int64")
    return model(input=ids, input_lengths=lengths, scales=np.array(scales, "float32")).reshape(-1)


def main():
    parser = argparse.ArgumentParser(description="Writes phonemes to a WAV file.")
    parser.add_argument("phonemes", nargs="?", default=SENTENCE)
    parser.add_argument("--output", type=Path, default=Path("speech.wav"))
    options = parser.parse_args()
    voice = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    if unknown := set(options.phonemes) - set(voice["phoneme_id_map"]):
        parser.error(f"the voice has no phoneme {', '.join(map(repr, sorted(unknown)))}")
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")

    model = xtir.compile(from_onnx(hf_hub_download(REPOSITORY, VOICE)))["main"]
    samples = speak(model, voice, options.phonemes)
    rate = voice["audio"]["sample_rate"]
    with wave.open(str(options.output), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes((samples.clip(-1, 1) * 32767).astype("int16").tobytes())
    print(f"wrote {len(samples) / rate:.1f} seconds to {options.output}")


if __name__ == "__main__":
    main()
