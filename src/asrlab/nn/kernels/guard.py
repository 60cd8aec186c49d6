"""Deciding whether a loss runs as a Triton kernel, or in its plain form."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from asrlab.core.console import log

MAX_TOKENS = 2047  # in one target; a kernel holds all of a target's states in one block of threads
_TOLERANCE = 1e-3  # relative and absolute, between a kernel and its plain form

# Computes a fixed example. Returns the kernel's results on the device, and the plain form's.
Example = Callable[[torch.device], tuple[Sequence[Tensor], Sequence[Tensor]]]


class KernelGuard:
    """Lets a kernel run on a GPU only after it has reproduced its plain form's results there."""

    def __init__(self, name: str, example: Example) -> None:
        self._name = name
        self._example = example
        self._is_usable: dict[torch.device, bool] = {}
        self._has_warned_of_length = False

    def allows(self, device: torch.device, tokens: int = 0) -> bool:
        """Return whether to use the kernel on `device`, for targets that are padded to `tokens`.

        The first call for a GPU builds and checks the kernel, and so waits for the device. Each
        reason for not using it there is logged once.
        """
        if device.type != "cuda":
            return False
        if tokens > MAX_TOKENS:
            if not self._has_warned_of_length:
                self._warn(f"for a batch with a text of over {MAX_TOKENS} tokens")
                self._has_warned_of_length = True
            return False
        if device not in self._is_usable:
            fault = self._find_fault(device)
            if fault:
                self._warn(f"on {device}, since {fault}")
            self._is_usable[device] = fault is None
        return self._is_usable[device]

    def _find_fault(self, device: torch.device) -> str | None:
        """Return what is wrong with the kernel on `device`, or None if nothing is."""
        try:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(device.type, enabled=False),
            ):
                results, plain_results = self._example(device)
                results = [result.cpu() for result in results]
        except torch.OutOfMemoryError:
            raise  # no fault of the kernel's, so the next call tries again
        except ImportError as error:
            return f"Triton cannot be imported ({error})"
        except Exception as error:  # from Triton's compiler, the C compiler or the driver
            return f"Triton cannot build or run it ({type(error).__name__}: {error})"
        for result, plain in zip(results, plain_results, strict=True):
            if not torch.allclose(result, plain, rtol=_TOLERANCE, atol=_TOLERANCE):
                return "its results differ from the plain form's"
        return None

    def _warn(self, circumstance: str) -> None:
        log.warning(
            "the %s kernel is not used %s. The loss takes its slower, plain form; "
            "docs/scaling.md has the remedies.",
            self._name,
            circumstance,
        )
