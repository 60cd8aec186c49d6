"""Each torch function's ONNX form gives what torch gives, at sizes that its trace never saw."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from asrlab import AsrlabError
from asrlab.export.int8 import quantize
from asrlab.export.tracing import Graph, Input, trace
from asrlab.nn.tracing import at_least, is_tracing, loop_over
from asrlab.runtime.onnx_session import open_session, require_package

WIDTH = 6


def steps(x):
    """Return integers of both signs, one for each frame."""
    return torch.arange(x.shape[1]) * 3 - 7


def running_sum(x):
    def step(state, frame):
        total = state[0] + frame[0]
        return (total,), total

    return loop_over(step, (x.new_zeros(x.shape[0], WIDTH),), (x,), 1)[1]


def changed_in_place(x):
    y = x.clone()
    y.mul_(2)
    y.masked_fill_(x > 0, 5)
    return y + x


# Functions of x (batch, time, WIDTH). The models' own exports cover the rest.
FUNCTIONS = {
    "floor division": lambda x: steps(x) // 2 + steps(x) // -4 + 50 // (steps(x) * 3 + 1),
    "remainder": lambda x: steps(x) % 4 + -x.shape[1] % 4 + 50 % (steps(x) * 3 + 1),
    "division of integers": lambda x: steps(x) / 2 + 3 / (steps(x) * 3 + 1),
    "promotion": lambda x: (x > 0) * 2 + steps(x).unsqueeze(1) * 0.5 - x.long(),
    "comparisons": lambda x: ((x.sign() != 1) & (x >= -1) | (x <= -2).logical_not()).sum(2),
    "powers": lambda x: 2**x + x**2 + x.abs().rsqrt().clamp(max=9) + (x * x + 1).reciprocal(),
    "curves": lambda x: x.atan() + x.erf() + x.floor() + x.abs().log1p() + F.softplus(x * 50),
    "clipping": lambda x: torch.clip(x, -1, 0.5) + F.relu6(9 * x) + F.leaky_relu(x),
    "alpha": lambda x: x.add(x.exp(), alpha=0.5).sub(x, alpha=3),
    "reductions": lambda x: x.amin(1) + x.amax(-2) + x.mean((0, 1)) + x.min() + x.sum(),
    "cumsum": lambda x: (x > 0).cumsum(1) + x.cumsum(2),
    "stable sort": lambda x: (x > 0).byte().argsort(dim=1, stable=True),
    "slices past the end": lambda x: torch.cat([x[:, 5:40], x[:, -3:], x[:, 1::2], x[:, :-9]], 1),
    "slice by a size": lambda x: x[:, at_least(x.shape[1] - 4, 0) : x.shape[0] * 3],
    "mixed index": lambda x: x[..., None, -1][0, :, None, 0],
    "index tensor": lambda x: x[:, steps(x) % x.shape[1], 1:3],
    "mask": lambda x: x[x[..., 0] > 0],
    "cropping pad": lambda x: F.pad(x, (-1, 2, 1, 3 - x.shape[1]), value=4.0),
    "edge pad": lambda x: F.pad(x, (2, 1), mode="replicate"),
    "reshapes": lambda x: x.unflatten(-1, (2, -1)).movedim(1, -1).flatten(1).view(-1, 3),
    "repeats": lambda x: x.repeat(2, 1, x.shape[0], 1).repeat_interleave(2, dim=-2).flip(0, 2),
    "splits": lambda x: torch.cat([*x.split([1, 3, 2], 2)[::-1], *x.chunk(2, -1)], dim=2),
    "windows": lambda x: F.pad(x, (0, 0, 0, 4)).unfold(1, 4, 2),
    "fills": lambda x: torch.full(x.shape, 2.5) + x.new_ones(x.shape[1], 1) + torch.ones_like(x),
    "count": lambda x: x / x.numel() + x.size(1),
    "ranges": lambda x: torch.arange(1 - x.shape[1], x.shape[1], 2),
    "product": lambda x: torch.bmm(x, x.transpose(1, 2)),
    "norm of a varying size": lambda x: F.layer_norm(x + 30, x.shape[1:]),
    "in place": changed_in_place,
    "loop": running_sum,
}


def traced(function, weights=None, width=WIDTH):
    example = torch.linspace(-2, 2, 2 * 7 * width).view(2, 7, width)
    free_axes = tuple(f"axis_{number}" for number in range(function(example).ndim))
    inputs = {"x": Input(example, ("batch", "time"))}
    graph = Graph(lambda x: {"y": function(x)}, inputs, {"y": free_axes})
    return trace(graph, weights or nn.Identity())


def assert_same_at_other_sizes(function, weights=None):
    model = traced(function, weights)
    onnx.checker.check_model(model, full_check=True)
    session = open_session(model.SerializeToString())
    random = np.random.default_rng(0)
    for batch, time in [(1, 1), (3, 2), (1, 12), (4, 29)]:
        x = random.normal(size=(batch, time, WIDTH)).astype(np.float32)
        wanted = function(torch.from_numpy(x)).detach().numpy()
        (found,) = session.run(None, {"x": x})
        np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-5, strict=True)


def with_random_weights(layer):
    generator = torch.Generator().manual_seed(0)
    for weight in layer.parameters():
        nn.init.normal_(weight, std=0.5, generator=generator)
    return layer.eval()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_the_same_at_other_sizes(name):
    assert_same_at_other_sizes(FUNCTIONS[name])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "layer",
    [
        *(nn.ELU(0.7), nn.GELU("tanh"), nn.Hardswish(), nn.LeakyReLU(0.2), nn.Mish()),
        *(nn.PReLU(WIDTH), nn.ReLU6(), nn.Softplus(), nn.Softplus(beta=3)),
        *(nn.GroupNorm(1, WIDTH), nn.GroupNorm(2, WIDTH)),
        *(nn.Conv1d(WIDTH, 4, 4, padding="same", dilation=3), nn.Conv1d(WIDTH, 4, 1, 1, "valid")),
        *(nn.MaxPool1d(3, 2, 1), nn.MaxPool1d(2, ceil_mode=True), nn.AvgPool1d(3, 2, 1)),
        nn.Sequential(nn.Unflatten(1, (2, 3)), nn.MaxPool2d((2, 1)), nn.AvgPool2d(3, 1, 1)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_standard_layer_that_a_new_family_may_use(layer):
    with_random_weights(layer)
    assert_same_at_other_sizes(lambda x: layer(4 * x.transpose(1, 2)), layer)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_first": True},
        {"batch_first": True, "num_layers": 3, "bidirectional": True},
        {"num_layers": 2, "bias": False},
    ],
)
def test_recurrent_layers_of_any_depth_and_direction(kind, options):
    layer = with_random_weights(kind(WIDTH, 5, **options))

    def outputs_and_states(x):
        outputs, state = layer(x)
        states = state if isinstance(state, tuple) else [state]
        return torch.cat([each.flatten() for each in (outputs, *states)])

    assert_same_at_other_sizes(outputs_and_states, layer)


def test_an_lstm_with_projections_is_refused():
    layer = nn.LSTM(WIDTH, 5, proj_size=3)
    with pytest.raises(AsrlabError, match="proj_size"):
        traced(lambda x: layer(x)[0], layer)


def write_into_slice(x):
    y = x.clone()
    y[:, 0] = 0
    return y


@pytest.mark.parametrize(
    ("function", "name"), [(torch.lgamma, "lgamma"), (write_into_slice, "__setitem__")]
)
def test_a_function_without_an_onnx_form_is_named(function, name):
    with pytest.raises(AsrlabError, match=f"`{name}` has no ONNX form"):
        traced(function)
    assert not is_tracing()


def test_only_what_comes_from_parameters_is_a_weight():
    layer = nn.Linear(WIDTH, 4, bias=False)
    filters = torch.eye(WIDTH)
    model = traced(lambda x: x @ filters @ (layer.weight * 2).T, layer)
    (weight,) = model.graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), layer.weight.data.T * 2)


def test_onnxruntime_fuses_an_int8_product_with_its_scale(tmp_path):
    layer = nn.Linear(512, 256)
    runtime = require_package("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    model = quantize(traced(layer, layer, width=512))
    session = runtime.InferenceSession(model.SerializeToString(), options)
    fused = onnx.load(tmp_path / "fused.onnx").graph.node
    assert "MatMulIntegerToFloat" in [node.op_type for node in fused]
    x = torch.linspace(-1, 2, 512) * torch.tensor([0, 0.01, 1, -3]).view(2, 2, 1)
    (found,) = session.run(None, {"x": x.numpy()})
    np.testing.assert_allclose(found, layer(x).detach(), atol=0.1)
    assert session.run(None, {"x": x[:, :0].numpy()})[0].shape == (2, 0, 256)
