"""How often Whisper's searches wait for the device, which must not grow with the batch."""

import pytest
import torch

from asrlab.nn.encoded import Encoded
from asrlab.search.interface.windows import WindowBeam, WindowOptions
from simulated_gpu import counting
from tiny_whisper import load_whisper, write_tiny_whisper

TOKENS = 16
FIXED_WAITS = 4  # for the clips' lengths, the signs of no speech, the word times and the languages


@pytest.mark.parametrize("clip_count", [1, 3])
@pytest.mark.parametrize(("beam", "waits"), [(None, TOKENS // 8), (WindowBeam(2, 15), TOKENS)])
def test_a_search_waits_once_in_eight_tokens_or_for_each(tmp_path, beam, waits, clip_count):
    write_tiny_whisper(tmp_path, 1, max_tokens=TOKENS + 4)
    end_id = load_whisper(tmp_path).config.tokenizer().end_id
    model = load_whisper(tmp_path, generation={"suppress_tokens": [end_id]}).to("cuda")
    lengths = torch.full((clip_count,), 50)
    encoded = Encoded(torch.randn(clip_count, 50, 32).to("cuda"), lengths.to("cuda"))
    options = WindowOptions(beam, time_tokens=True, word_times=True)
    with counting() as counts:
        model.search_windows(encoded, options)
    assert counts.waits.total() == waits + FIXED_WAITS
