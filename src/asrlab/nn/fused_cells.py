"""Recurrences that PyTorch runs as one call over a whole sequence, which on a GPU goes to cuDNN.

Each call covers one direction of a padded batch. Padding comes last and so cannot reach a real
frame, and nothing is packed, since packing needs the lengths on the host.
"""

import torch
from torch import Tensor, nn

from asrlab.nn.cache import Cache
from asrlab.nn.layers import MaskedBatchNorm
from asrlab.nn.masks import reverse_each, valid_mask


def _cudnn_dtype(x: Tensor) -> torch.dtype:
    """Return the type in which to run a recurrence over `x`: fp16 if a GPU uses that, else fp32.

    Autocast would pick fp16 in a bf16 run too, whose gradients are not scaled and would underflow.
    In bf16 itself, PyTorch goes frame by frame unless cuDNN is recent.
    """
    if x.is_cuda and x.dtype == torch.float16:
        return torch.float16
    return torch.float32


def run_lstm(
    inputs: Tensor, weight: Tensor, hidden: Tensor, cell_state: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Run one direction of an LSTM whose inputs are projected already.

    `inputs` (batch, time, 4 x width) and the rows of the recurrent `weight` (4 x width, width) are
    in the order forget gate, input gate, output gate, candidate. `hidden` and `cell_state` are
    (batch, width). Returns the outputs (batch, time, width), and the last of both states.
    """
    dtype = _cudnn_dtype(inputs)
    channels = weight.shape[0]
    # PyTorch's layer cannot skip its own projection, so that is given the job of ordering gates.
    identity = torch.eye(channels, dtype=dtype, device=inputs.device)
    no_bias = identity.new_zeros(channels)
    weights = [_in_torch_order(identity), _in_torch_order(weight.to(dtype)), no_bias, no_bias]
    # cuDNN wants them in one buffer, or else it makes one with a warning.
    buffer = torch.cat([each.flatten() for each in weights])
    pieces = buffer.split_with_sizes([each.numel() for each in weights])
    weights = [piece.view_as(each) for piece, each in zip(pieces, weights, strict=True)]
    state = [each.to(dtype).unsqueeze(0).contiguous() for each in (hidden, cell_state)]
    has_biases, layers, dropout, bidirectional, batch_first = True, 1, 0.0, False, True
    needs_backward = torch.is_grad_enabled()
    options = (has_biases, layers, dropout, needs_backward, bidirectional, batch_first)
    with torch.autocast(inputs.device.type, enabled=False):
        results = torch._VF.lstm(inputs.to(dtype), state, weights, *options)
    outputs, last_hidden, last_cell_state = (each.to(inputs.dtype) for each in results)
    return outputs, last_hidden[0], last_cell_state[0]


def _in_torch_order(rows: Tensor) -> Tensor:
    """Reorder the four blocks of an LSTM's rows as PyTorch has them."""
    forget_gate, input_gate, output_gate, candidate = rows.chunk(4)
    return torch.cat([input_gate, forget_gate, candidate, output_gate])


class StandardGruLayer(nn.Module):
    """Batch norm, then an `nn.GRU` of `width` units in each direction.

    Unlike DeepSpeech2's own GRU, it has a tanh, and resets its state after the recurrent product.
    """

    compiles = False  # torch.compile does not trace `nn.GRU`

    def __init__(self, inputs: int, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.width = width
        self.norm = MaskedBatchNorm(inputs)
        directions = 2 if bidirectional else 1
        self.directions = nn.ModuleList(
            nn.GRU(inputs, width, batch_first=True) for _ in range(directions)
        )

    def forward(self, x: Tensor, lengths: Tensor, cache: Cache | None = None) -> Tensor:
        """Map (batch, time, inputs) to (batch, time, directions x width).

        A layer with one direction can stream; `cache` then carries its state between chunks.
        """
        x = self.norm(x, valid_mask(lengths, x.shape[1]))
        in_fp16 = _cudnn_dtype(x) == torch.float16  # then autocast converts the weights
        dtype = torch.float16 if in_fp16 else self.norm.weight.dtype
        initial = x.new_zeros(1, x.shape[0], self.width, dtype=dtype)
        if cache is not None:
            initial = cache.get(self, initial)
        with torch.autocast(x.device.type, torch.float16, enabled=in_fp16):
            gru_outputs, final = self.directions[0](x.to(dtype), initial)
            if cache is not None:
                cache.put(self, final)
            outputs: Tensor = gru_outputs.to(x.dtype)
            if len(self.directions) == 1:
                return outputs
            backward_outputs, _ = self.directions[1](reverse_each(x, lengths).to(dtype), initial)
        return torch.cat([outputs, reverse_each(backward_outputs.to(x.dtype), lengths)], dim=2)
