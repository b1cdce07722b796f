"""Audio clips of varying length, batched by length, as padded mel spectrograms."""

import io
import wave
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from dali_adapters.core import Loader, Pad, buckets

RATE = 16_000
HOP = 160
BANDS = 40
SILENCE = -80
SECONDS = [0.5, 4, 0.5, 2, 0.75, 0.5, 1.75, 0.5, 2, 0.75]
"""The length of each clip. Real code would take them from its manifest."""


def read(index: int) -> dict[str, Any]:
    """Make a WAV file whose tone is higher for each index. Real code would open one."""
    seconds, pitch = SECONDS[index], 300 * (index + 1)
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
    return {"mel": fn.to_decibels(mel, cutoff_db=SILENCE), "text": sample["text"]}


def main() -> None:
    loader = Loader(
        range(len(SECONDS)),
        read=read,
        graph=to_spectrogram,
        batches=buckets(SECONDS, max_tokens=4),  # Seconds in a batch, with its padding.
        pad={"mel": Pad(value=SILENCE)},
    )
    for batch in loader:
        mel = batch["mel"]
        print("batch", mel.values.shape)
        for text, values, frames in zip(batch["text"], mel.values, mel.lengths, strict=True):
            print(f"  {text}: {frames} frames, loudest in band {values[:frames].mean(0).argmax()}")


if __name__ == "__main__":
    main()
