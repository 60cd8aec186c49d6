"""`python -m gpu.check [--simulated]` says whether this Python can run the GPU targets of make."""

import importlib.util
import sys

# All that the two targets import. A GPU host need not have asrlab's other dependencies.
PACKAGES = [
    *("filelock", "kaldialign", "numba", "numpy", "pydantic", "pytest", "rich", "ruamel.yaml"),
    *("safetensors", "soxr", "torch", "torchaudio", "transformers", "triton", "webencodings"),
]


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:  # of a dotted name's parent
        return False


def main(simulated: bool) -> None:
    """Exit with a message if a package is missing, or a GPU that is not to be `simulated`."""
    missing = " ".join(package for package in PACKAGES if not _is_installed(package))
    if missing:
        raise SystemExit(f"error: packages are missing: {sys.executable} -m pip install {missing}")
    if simulated:
        print("SIMULATED GPU: it computes on the CPU at toy sizes, and shows nothing about speed.")
        return
    from asrlab.core.errors import AsrlabError
    from asrlab.nn.devices import choose_device, describe_device

    hint = "SIMULATED=1 runs this target on a simulated GPU."
    try:
        device = choose_device("auto")
    except AsrlabError as error:
        cause, _, _ = str(error).partition(" To use the CPU")
        raise SystemExit(f"error: {cause} {hint}") from None
    if device.type != "cuda":
        raise SystemExit(f"error: this target needs a GPU, and PyTorch finds none. {hint}")
    print(f"Device: {describe_device(device)}")


if __name__ == "__main__":
    main("--simulated" in sys.argv)
