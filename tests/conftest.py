import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

import urbanbench
from urbanbench.execution.jobs import repeatable_arithmetic
from urbanbench.nn import engines
from urbanbench.plugin.registry import Registry

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


def lacking(reason):
    """Skip, unless this run has promised to leave nothing out."""
    (pytest.fail if os.environ.get("URBANBENCH_TEST_ALL") else pytest.skip)(reason)


def folder_from(variable, what):
    if not (folder := os.environ.get(variable)) or not Path(folder).is_dir():
        lacking(f"set {variable} to a folder with {what}")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("URBANBENCH_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """The arrays here are small, and threads would only wait for each other."""
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def mirror():
    return folder_from("URBANBENCH_MIRROR", "the real cities' files")


@pytest.fixture(scope="session")
def oracles():
    return folder_from("URBANBENCH_ORACLES", "embeddings and scores from HAFusion's own code")


@pytest.fixture(scope="session")
def raw_nyc():
    return folder_from("URBANBENCH_RAW_NYC", "exports from NYC Open Data")


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or lacking(f"install {name}")


@pytest.fixture(scope="session")
def real_cities(mirror, cache):
    return {name: urbanbench.load_city(name) for name in ("nyc", "chi", "sf")}


@pytest.fixture(scope="session")
def registry():
    return Registry()


@pytest.fixture(scope="session")
def demo(cache):
    return urbanbench.load_city("demo:41")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a real, untrained BERT, small enough to make here."""
    import transformers

    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "crime", "population", "land", "trips", "."]
    (folder / "vocab.txt").write_text("\n".join(words))
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(params=["torch", "numpy", "onednn"])
def engine(request, monkeypatch):
    """Each product engine in turn, on one thread as in a worker, and for products of any size."""
    chosen = {"torch": engines.by_torch, "numpy": engines.by_numpy, "onednn": engines.by_onednn}
    if request.param == "onednn" and not engines.keeps_float32(engines.by_onednn):
        pytest.skip("oneDNN rounds on this processor, so it is never chosen")
    monkeypatch.setattr(engines, "LARGE", 0)
    with repeatable_arithmetic(1), engines.using(chosen[request.param]):
        yield
