"""Which files a model may take its data from."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest

import xtir
from xtir.importers.onnx.files import external_files
from xtir.relax.frontend.onnx import from_onnx

WEIGHTS = np.arange(4, dtype="float32")


def external(location, name="w"):
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=[4])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=str(location))
    return tensor


def model_with(location):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(external(location))
    return model


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def weights_of(path):
    return xtir.execute(from_onnx(path), np.zeros(4, "float32")).tolist()


@pytest.mark.parametrize("shared", [(), ("data",), ("model", "data")])
@pytest.mark.parametrize("location", ["model.onnx_data", "parts/0"])
def test_the_hugging_face_cache(tmp_path, shared, location):
    """Large files may lie in a store that the repositories of a cache share."""
    repository = tmp_path / "hub/models--some--net"
    snapshot = repository / "snapshots/0123/onnx"
    contents = {"model": model_with(location).SerializeToString(), "data": WEIGHTS.tobytes()}
    for kind, name in (("model", "model.onnx"), ("data", location)):
        blob = repository / "blobs" / kind
        if kind in shared:
            link(blob, write(tmp_path / "hub/blobs" / kind[:2] / kind, contents[kind]))
        else:
            write(blob, contents[kind])
        link(snapshot / name, blob)
    assert weights_of(snapshot / "model.onnx") == WEIGHTS.tolist()
    assert weights_of(link(tmp_path / "shortcut", snapshot) / "model.onnx") == WEIGHTS.tolist()


def test_links_to_a_model_and_its_data_elsewhere(tmp_path, monkeypatch):
    link(tmp_path / "here/data", write(tmp_path / "store/b", WEIGHTS.tobytes()))
    link(tmp_path / "here/m.onnx", write(tmp_path / "store/a", model_with("data").SerializeToString()))
    monkeypatch.chdir(tmp_path / "here")
    assert weights_of("m.onnx") == WEIGHTS.tolist()


@pytest.mark.parametrize("folder", ["net", "hub/models--some--net/snapshots/0123"])
@pytest.mark.parametrize("way", ["absolute", "up", "down and up", "link", "folder", "blob", "blobs", "loop"])
def test_other_files_are_not_read(tmp_path, folder, way):
    secret, home = write(tmp_path / "private/secret", WEIGHTS.tobytes()), tmp_path / folder
    blobs, location = tmp_path / "hub/models--some--net/blobs", "data"
    match way:
        case "absolute":
            location = secret
        case "up":
            location = os.path.relpath(secret, home)
        case "down and up":
            (home / "inner").mkdir(parents=True)
            location = "inner/../" + os.path.relpath(secret, home)
        case "link":
            link(home / "data", secret)
        case "folder":
            link(home / "data", secret.parent)
            location = "data/secret"
        case "blob":
            link(home / "data", link(blobs / "b", secret))
        case "blobs":
            link(home / "data", link(blobs, secret.parent) / "secret")
        case "loop":
            link(home / "data", home / "data")
    path = write(home / "m.onnx", model_with(location).SerializeToString())
    with pytest.raises(xtir.XtirError, match=r"cannot read the data of w: .*(model's folder|no file)"):
        from_onnx(path)


def test_the_files_of_every_part_are_listed(tmp_path):
    def constant(location):
        return onnx.helper.make_node("Constant", [], ["c"], value=external(location))

    model = model_with("top")
    branch = onnx.helper.make_graph([constant("node")], "b", [], [], [external("branch"), external("top")])
    model.graph.node.append(onnx.helper.make_node("If", ["c"], ["z"], then_branch=branch))
    model.graph.sparse_initializer.add().values.CopyFrom(external("sparse"))
    model.functions.add().node.append(constant("inner/function"))
    path = write(tmp_path / "m.onnx", model.SerializeToString())
    names = ["branch", "inner/function", "node", "sparse", "top"]
    assert sorted(external_files(path)) == [str(tmp_path / name) for name in names]
