"""Forms whose attention heads have the sizes of the published models, which decide the kernels."""

from forms import configure

HEAD_SIZES = (36, 64)  # of the small Conformers, and of U2 and wav2vec2


def with_head_size(form, head_size, heads=2):
    """Return the changes that give `form` such heads, or None if it has no attention."""
    config = configure(form)
    width = heads * head_size
    if hasattr(config, "encoder"):
        return {"encoder": {"width": width, "heads": heads}}
    if hasattr(config, "architecture"):
        return {"architecture": {"hidden_size": width, "num_attention_heads": heads}}
    return None
