"""Audio clips of varying length, as padded mel spectrograms."""

import io
import wave
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from dali_adapters.core import Loader

RATE = 16_000
HOP = 160
BANDS = 40


def read(index: int) -> dict[str, Any]:
    """Make a WAV file whose tone is longer and higher for each index. Real code would open one."""
    seconds, pitch = (index + 2) / 4, 300 * (index + 1)
    tone = np.sin(2 * np.pi * pitch * np.arange(int(seconds * RATE)) / RATE)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes((tone * 20_000).astype("<i2").tobytes())
    return {"audio": file.getvalue(), "text": f"{pitch} Hz for {seconds} s"}


def to_spectrogram(sample: dict[str, Any]) -> dict[str, Any]:
    """Time comes first in the result, as that is the axis which `pad` fills."""
    signal, _ = fn.decoders.audio(
        sample["audio"], dtype=types.FLOAT, downmix=True, sample_rate=RATE
    )
    power = fn.spectrogram(signal, nfft=512, window_length=400, window_step=HOP, layout="tf")
    mel = fn.mel_filter_bank(power, sample_rate=RATE, nfilter=BANDS)
    return {"mel": fn.to_decibels(mel, cutoff_db=-80), "text": sample["text"]}


def main() -> None:
    for batch in Loader(range(6), read=read, graph=to_spectrogram, batch_size=3, pad={"mel": None}):
        mel = batch["mel"]
        print("batch", mel.values.shape)
        for text, values, frames in zip(batch["text"], mel.values, mel.lengths, strict=True):
            print(f"  {text}: {frames} frames, loudest in band {values[:frames].mean(0).argmax()}")


if __name__ == "__main__":
    main()
