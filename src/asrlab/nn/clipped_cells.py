"""DeepSpeech2's clipped-ReLU RNN and GRU over whole sequences, in few operations for each frame.

cuDNN has neither cell. Autograd would launch three times as many operations as the functions here,
which work in place and leave all that does not depend on the next frame to products over the whole
sequence. They also keep one copy of the weights, where autocast would keep one for each frame.

Sequences are (directions, batch, time, channels) outside this module, and (directions, time, batch,
channels) inside, so that a frame's rows lie together.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

RELU_CEILING = 24.0


def run_clipped_cell(inputs: Tensor, weights: Tensor, initial: Tensor) -> Tensor:
    """Return the hidden states (directions, batch, time, width), in the type of `inputs`.

    `inputs` are the projected inputs (directions, batch, time, channels), `weights` the recurrent
    weights (directions, width, channels), and `initial` the state (directions, batch, width) before
    the first frame. The RNN has `width` channels; the GRU has three times as many.
    """
    _, width, channels = weights.shape
    cell = _ClippedRnn if channels == width else _ClippedGru
    states: Tensor = cell.apply(inputs.transpose(1, 2), weights.to(inputs.dtype), initial)
    return states[:, 1:].transpose(1, 2)


class _ClippedRnn(torch.autograd.Function):
    """h' = clip(x + h W), in two operations a frame each way."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, initial: Tensor) -> Tensor:
        """Return the initial state and those after it, as (directions, 1 + time, batch, width)."""
        states = torch.cat([initial.unsqueeze(1), inputs], dim=1).contiguous()
        state_at = states.unbind(1)
        for t in range(inputs.shape[1]):
            state_at[t + 1].baddbmm_(state_at[t], weights).clamp_(0, RELU_CEILING)
        context.save_for_backward(weights, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Backpropagate through time. A state's gradient becomes that of its pre-activation."""
        weights, states = context.saved_tensors
        grads = _copy(output_grads)
        grad_at = grads.unbind(1)
        slope_at = _relu_slopes(states).unbind(1)
        transposed_weights = weights.mT
        for t in range(len(grad_at) - 1, 0, -1):
            grad_at[t].mul_(slope_at[t])
            grad_at[t - 1].baddbmm_(grad_at[t], transposed_weights)
        input_grads = grads[:, 1:]
        return input_grads, _weight_grads(states[:, :-1], input_grads), grad_at[0]


class _ClippedGru(torch.autograd.Function):
    """A GRU that resets its state before the product, in six operations a frame each way.

    update, reset = sigmoid(x_gates + h W_gates)
    candidate = clip(x_candidate + (reset * h) W_candidate)
    h' = h + update * (candidate - h)
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, initial: Tensor) -> Tensor:
        """Return the initial state and those after it, as (directions, 1 + time, batch, width)."""
        directions, frames, batch, _ = inputs.shape
        width = initial.shape[2]
        gate_weights, candidate_weights = weights.split(2 * width, dim=2)
        gates, candidates = map(_copy, inputs.split(2 * width, dim=3))
        states = inputs.new_empty(directions, 1 + frames, batch, width)
        states[:, 0] = initial
        state_at = states.unbind(1)
        gates_at = gates.unbind(1)
        update_at = gates[..., :width].unbind(1)
        reset_at = gates[..., width:].unbind(1)
        candidate_at = candidates.unbind(1)
        for t in range(frames):
            gates_at[t].baddbmm_(state_at[t], gate_weights).sigmoid_()
            reset_state = reset_at[t] * state_at[t]
            candidate_at[t].baddbmm_(reset_state, candidate_weights).clamp_(0, RELU_CEILING)
            torch.lerp(state_at[t], candidate_at[t], update_at[t], out=state_at[t + 1])
        context.save_for_backward(weights, states, gates, candidates)
        return states

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Backpropagate through time."""
        weights, states, gates, candidates = context.saved_tensors
        width = states.shape[3]
        old_states = states[:, :-1]
        updates, resets = gates.chunk(2, dim=3)
        kept_shares = 1 - updates

        # These start as slopes: of the new state by the pre-activations of the update gate and the
        # candidate, and of the reset state by that of the reset gate. The loop multiplies each by
        # the gradient of that state, which makes it the gradient of the pre-activation.
        blocks = gates.new_empty(*gates.shape[:3], 3, width)
        torch.mul(candidates - old_states, updates * kept_shares, out=blocks[..., 0, :])
        torch.mul(old_states, resets * (1 - resets), out=blocks[..., 1, :])
        torch.mul(updates, _relu_slopes(candidates), out=blocks[..., 2, :])
        input_grads = blocks.flatten(3)
        gate_grads, candidate_grads = input_grads.split(2 * width, dim=3)

        state_grad_at = _copy(output_grads).unbind(1)
        update_and_candidate_grads_at = blocks[..., ::2, :].unbind(1)
        reset_grad_at = blocks[..., 1, :].unbind(1)
        gate_grads_at = gate_grads.unbind(1)
        candidate_grad_at = candidate_grads.unbind(1)
        reset_at = resets.unbind(1)
        kept_share_at = kept_shares.unbind(1)
        transposed_gate_weights, transposed_candidate_weights = weights.mT.split(2 * width, dim=1)
        for t in reversed(range(len(reset_at))):
            new_state_grad = state_grad_at[t + 1]
            update_and_candidate_grads_at[t].mul_(new_state_grad.unsqueeze(2))
            reset_state_grad = candidate_grad_at[t].bmm(transposed_candidate_weights)
            reset_grad_at[t].mul_(reset_state_grad)
            state_grad_at[t].addcmul_(new_state_grad, kept_share_at[t])
            state_grad_at[t].addcmul_(reset_state_grad, reset_at[t])
            state_grad_at[t].baddbmm_(gate_grads_at[t], transposed_gate_weights)

        gate_weight_grads = _weight_grads(old_states, gate_grads)
        candidate_weight_grads = _weight_grads(resets * old_states, candidate_grads)
        weight_grads = torch.cat([gate_weight_grads, candidate_weight_grads], dim=2)
        return input_grads, weight_grads, state_grad_at[0]


def _copy(x: Tensor) -> Tensor:
    """Return a contiguous copy, which may be changed in place."""
    return x.clone(memory_format=torch.contiguous_format)


def _relu_slopes(outputs: Tensor) -> Tensor:
    """Return a mask that is true where the clipped ReLU which gave `outputs` has a slope of 1."""
    return (outputs > 0) & (outputs < RELU_CEILING)


def _weight_grads(inputs: Tensor, product_grads: Tensor) -> Tensor:
    """Return the gradient of W in `inputs @ W`, summed over the frames and the batch."""
    return inputs.flatten(1, 2).mT.bmm(product_grads.flatten(1, 2))
