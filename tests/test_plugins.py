"""Finding plugins, combining parts and applying settings."""

import os

import pytest

from tests.helpers import command, setup_of
from urbanbench import Cited, Range, UserError
from urbanbench.plugin.hooks import KINDS
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import choose_methods

METHOD = """
from urbanbench import Method, hookimpl

@hookimpl
def urbanbench_method():
    return [Method({name!r}, lambda city, settings, context: city.views["poi"])]
"""


def test_parts_swap_by_name_in_any_case(registry):
    (choice,) = choose_methods(registry, ["HAFusion+Lasso+router"], {})
    values = choice.setup("chi").values()
    assert choice.name == "hafusion+router"
    assert [values[slot] for slot in ("encoder", "fusion", "adapter")] == ["halearning", "router", "lasso"]
    assert values["fusion.heads"] == 1


def test_settings_apply_in_order_and_the_narrower_target_wins(registry):
    changes = {"prism+sum.memory": "5", "prism.memory": 9, "Prism.Dropout": "0.2", "prism.fusion.heads": 7}
    plain, swapped = (each.setup("chi").values() for each in choose_methods(registry, ["prism", "prism+sum"], changes))
    assert (plain["encoder.memory"], swapped["encoder.memory"]) == (9, 5)
    assert (swapped["encoder.dropout"], swapped["fusion.dropout"]) == (0.2, 0.2)
    assert (swapped["encoder.heads"], swapped["fusion.heads"], swapped["encoder.channels"]) == (1, 7, 32)


@pytest.mark.parametrize(
    ("changes", "variant"),
    [
        ({"prism.epochs": "2000"}, {}),
        ({"prism.top_k": "1"}, {"fusion.top_k": 1}),
        ({"prism.encoder.heads": 4}, {"encoder.heads": 4}),
        ({"prism.similarity": "mse"}, {"similarity": "mse"}),
        ({"prism.similarity": "mae"}, {"similarity": "mae"}),
        ({"prism.similarity": "mae", "prism.reduction": "sum"}, {"similarity": "mae", "similarity.reduction": "sum"}),
    ],
)
def test_the_variant_is_what_differs_in_any_city(registry, changes, variant):
    assert choose_methods(registry, ["prism"], changes)[0].variant() == variant


def test_quick_is_a_tenth_of_the_epochs(registry):
    assert choose_methods(registry, ["resat"], {})[0].setup("nyc", quick=True).values()["epochs"] == 300


def test_every_default_preset_and_search_range_names_a_valid_setting(registry):
    # A preset may also size a part that is only swapped in.
    entries = [entry for entry in registry.entries(*list(KINDS)[1:]) if not isinstance(entry.spec, Cited)]
    known = {name for entry in entries for name in entry.spec.settings.model_fields}
    for entry in (entry for entry in entries if entry.kind == "method"):
        method = entry.spec
        for changes in [method.defaults, *method.presets.values()]:
            assert {key.rpartition(".")[2] for key in changes} <= known
        for key, span in method.search_space.items():
            for value in (span.low, span.high) if isinstance(span, Range) else span:
                assert value in setup_of(registry, entry.name, {f"{entry.name}.{key}": value}).values().values()


def test_a_quoted_method_gives_its_name_to_a_plugin_that_implements_it(tmp_path):
    (tmp_path / "mine.py").write_text(METHOD.format(name="regiondcl"))
    assert setup_of(Registry([tmp_path / "mine.py"]), "regiondcl").method.embed is not None


def test_a_name_claimed_twice_is_reported_and_the_rest_works(tmp_path, caplog):
    (tmp_path / "mine.py").write_text(METHOD.format(name="PRISM"))
    registry = Registry([tmp_path / "mine.py"])
    assert "both claim the name 'prism'" in caplog.text
    with pytest.raises(UserError, match=r"urbanbench:prism.*mine\.py"):
        registry.find("prism", "method")
    assert setup_of(registry, "resat").method.name == "resat"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nothing_here", "nothing_here"),
        ("x = 1", "supplies nothing"),
        (METHOD.format(name="a+b"), "only letters"),
        (METHOD.format(name="a").replace("urbanbench_method", "urbanbench_methods"), "unknown hook"),
        (METHOD.format(name="a").replace("urbanbench_method", "urbanbench_dataset"), "list of urbanbench.Dataset"),
    ],
)
def test_a_bad_plugin_file_is_named_with_its_fault(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=rf"mine\.py.*{message}"):
        Registry([tmp_path / "mine.py"])


def test_a_broken_entry_point_is_named_and_its_neighbour_runs(tmp_path):
    info = tmp_path / "third-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: third\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[urbanbench]\nbad = third_bad\ngood = third_good\n")
    (tmp_path / "third_bad.py").write_text("raise RuntimeError('no licence file')")
    (tmp_path / "third_good.py").write_text(METHOD.format(name="counts"))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    done = command("run", "--methods=counts", "--cities=demo:20", "--tasks=crime", "--quick", **options)
    assert done.returncode == 0
    assert "'third:bad' failed to load" in done.stderr
    assert "no licence file" in done.stderr
    assert "counts" in done.stdout
