"""The levels that a model gets: stated by its file, those of face models, or asked for."""

import numpy as np
import pytest

from beam_pipelines import UsageError, cli
from beam_pipelines.questions import split_question
from tests.inputs import class_folders
from tests.outputs import ONE_PROCESS, convert
from tests.transforms.teachers.test_backends import assert_same, nchw, read
from transforms.teachers import Teacher
from transforms.teachers.probe import probe
from transforms.teachers.scaling import PIXELS, UNIT, UnknownScaling, stated_scaling

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
ASKS = "does not say how pixels were scaled"


@pytest.fixture
def stored(tmp_path):
    def run(teacher, size=(20, 16), **flags):
        class_folders(photos := tmp_path / f"in{size[0]}", {"a": 3}, size)
        convert(photos, tmp_path / "out", teacher=teacher, overwrite=True, **flags)
        return read(tmp_path / "out")

    return run


@pytest.mark.parametrize(
    ("front", "expected"),
    [
        (lambda x: x / 255, PIXELS),
        (lambda x: np.float16(x / 127.5 - 1), PIXELS),
        (lambda x: np.pad((x / 255 - MEAN) / STD, 2), PIXELS),
        (lambda x: x - 255 * MEAN, PIXELS),
        (lambda x: (x - MEAN) / STD, UNIT),
        (lambda x: 2 * x - 1, UNIT),
        (lambda x: 255 * x - 117, UNIT),
        (lambda x: x, None),
        (lambda x: 0 * x, None),
        (
            lambda x: x * STD / 0.5 + (MEAN - 0.5) / 0.5,
            None,
        ),  # torchvision's Inception wants normalised pixels.
        (lambda x: np.sqrt(x), None),
        (lambda x: x * np.array([0.004, 0.03, -0.01]), None),
    ],
)
def test_what_a_model_does_first_shows_what_it_takes(front, expected):
    assert stated_scaling(front) == expected


@pytest.mark.frameworks
class TestOnnx:
    @staticmethod
    def save(folder, nodes="z = Identity(x)", shape="N, 3, 16, 20", **details):
        """The model gives the mean of each channel of z, through a convolution that changes nothing."""
        import onnx

        text = f"""<ir_version: 8, opset_import: ["" : 17]>
            net (float[{shape}] x) => (float[B, 3] out)
            <float top = {{255}}, float half = {{0.5}}, float[3, 3, 1, 1] w = {{1,0,0, 0,1,0, 0,0,1}}> {{
                {nodes}
                c = Conv(z, w)
                out = ReduceMean <axes = [2, 3], keepdims = 0> (c)
            }}"""
        model = onnx.parser.parse_model(text)
        for tensor in model.graph.initializer:  # Only raw data can be stored apart.
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
        onnx.save(model, folder / "net.onnx", **details)
        return folder / "net.onnx"

    @pytest.mark.parametrize("details", [{}, {"save_as_external_data": True, "size_threshold": 0}])
    @pytest.mark.parametrize(
        ("nodes", "expected"),
        [
            ("z = Div(x, top)", lambda x: x / 255),
            ("k = Constant <value_float = 0.01> () a = Identity(x) z = Mul(k, a)", lambda x: x / 100),
            ("a = Sub(x, half) z = Div(a, half)", lambda x: x / 127.5 - 1),
        ],
    )
    def test_scaling_in_the_graph_is_not_done_twice(self, stored, tmp_path, nodes, expected, details):
        images, found = stored(self.save(tmp_path, nodes, "1, 3, 112, 112", **details), (112, 112))
        assert_same(found, expected(images).mean(axis=(1, 2)))

    def test_flags_overrule_the_graph(self, stored, tmp_path):
        images, found = stored(self.save(tmp_path, "z = Div(x, top)"), teacher_mean=1, teacher_scale=2)
        assert_same(found, (images.mean(axis=(1, 2)) - 1) / 2 / 255)

    @pytest.mark.parametrize(("shape", "size"), [("N, 3, 112, 96", (96, 112)), ("N, 3, H, W", (112, 112))])
    def test_a_model_that_is_fed_faces_gets_their_convention(self, stored, tmp_path, shape, size):
        images, found = stored(self.save(tmp_path, shape=shape), size)
        assert_same(found, (images.mean(axis=(1, 2)) - 127.5) / 128)

    @pytest.mark.parametrize(
        ("shape", "size", "flags"),
        [
            ("N, 3, 224, 224", (112, 112), {}),
            ("N, 3, H, W", (20, 16), {}),
            ("N, 3, H, W", (112, 112), {"ops": "resize(64)"}),
            ("N, 3, 16, 20", (20, 16), {"teacher_scale": 255}),
        ],
    )
    def test_any_other_is_asked_about(self, stored, tmp_path, shape, size, flags):
        with pytest.raises(UsageError, match=f"{ASKS}.* Add one of:\n  --teacher_mean"):
            stored(self.save(tmp_path, shape=shape), size, **flags)

    def test_a_face_model_that_goes_blind_is_asked_about(self, stored, tmp_path):
        nodes = "a = Conv(x, w) b = Div(a, top) z = Sub(b, half)"
        with pytest.raises(UsageError, match="may not take the scaling of face models. Add one of"):
            stored(self.save(tmp_path, nodes, "N, 3, 112, 112"), (112, 112))

    def test_each_choice_gives_its_convention(self, tmp_path, capsys):
        class_folders(tmp_path / "in", {"a": 3}, (20, 16))
        job = ["convert", f"--input={tmp_path}/in", f"--output={tmp_path}/out", "--overwrite"]
        job.append(f"--teacher={self.save(tmp_path)}")
        assert cli.run([*job, "--direct_num_workers=2"]) == 2
        clip = np.array([[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]])
        conventions = [
            lambda x: (x / 255 - MEAN) / STD,
            lambda x: x / 255,
            lambda x: x / 127.5 - 1,
            lambda x: x,
            lambda x: (x / 255 - clip[0]) / clip[1],
            lambda x: x[:, ::-1] - [103.939, 116.779, 123.68],
        ]
        for choice, convention in zip(split_question(capsys.readouterr().err)[1], conventions, strict=True):
            assert cli.run([*job, *choice.flags, *ONE_PROCESS]) == 0
            images, found = read(tmp_path / "out")
            assert_same(found, convention(images.mean(axis=(1, 2))))


@pytest.mark.parametrize("name", ["net.keras", "saved_model"])
@pytest.mark.parametrize("first", ["Rescaling", "Normalization", "unit", "nothing"])
def test_a_keras_layer_states_the_scaling_also_inside_an_inner_model(tf, stored, tmp_path, name, first):
    keras, layers = tf.keras, tf.keras.layers
    scaling = {
        "Rescaling": layers.Rescaling(1 / 127.5, -1),
        "Normalization": layers.Normalization(mean=255 * MEAN, variance=(255 * STD) ** 2),
        "unit": layers.Normalization(mean=MEAN, variance=STD**2),
        "nothing": layers.Identity(),
    }[first]
    inner = keras.Sequential([keras.Input((16, 20, 3)), scaling, layers.ZeroPadding2D(), layers.Conv2D(4, 3)])
    net = keras.Sequential([keras.Input((16, 20, 3)), layers.Dropout(0.5), inner, layers.Flatten()])
    net.save(tmp_path / name) if name == "net.keras" else net.export(tmp_path / name, verbose=False)
    if first == "nothing":
        with pytest.raises(UsageError, match=ASKS):
            stored(tmp_path / name)
    else:
        images, found = stored(tmp_path / name)
        assert_same(found, net(images / 255 if first == "unit" else images, training=False))


def test_a_keras_model_that_only_rearranges_pixels_gets_them_as_they_are(tf, stored, tmp_path):
    tf.keras.Sequential([tf.keras.Input((16, 20, 3)), tf.keras.layers.Flatten()]).save(tmp_path / "net.keras")
    images, found = stored(tmp_path / "net.keras")
    assert np.array_equal(found, images.reshape(3, -1))


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["net.pt", "net.pt2"])
@pytest.mark.parametrize("top", [255, 1, None])
def test_pytorch_code_states_the_scaling(stored, tmp_path, name, top):
    import torch
    from torch.jit._trace import trace

    class Net(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward((x / top - 0.45) / 0.225 if top else x).flatten(1)

    net, example = Net(3, 2, 3).eval().requires_grad_(False), torch.zeros(2, 3, 16, 20)
    if name == "net.pt":
        trace(net, example).save(str(tmp_path / name))
    else:
        torch.export.save(torch.export.export(net, (example,)), tmp_path / name)
    if top:
        images, found = stored(tmp_path / name)
        assert_same(found, net(torch.tensor(nchw(images)) * top / 255))
    else:
        with pytest.raises(UnknownScaling):
            probe(Teacher(tmp_path / name))
