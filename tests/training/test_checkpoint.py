import os
import subprocess
import sys

import numpy as np
import pytest
from samples import QUICK_SPECS, get_id_columns, split_train_test

import halfstar as hs
from halfstar.kernels.simd import LANES
from halfstar.training import checkpoint

# Fits each SPEC and saves its predictions, with checkpoints that stop after the third step and are kept.
PARTIAL_CHECKPOINT_SCRIPT = """
import sys
import numpy as np
import halfstar as hs
from halfstar.training import checkpoint

directory, *specs = sys.argv[1:]
save = checkpoint.Checkpoint.save
checkpoint.SAVE_SECONDS = 0
checkpoint._MAX_SAVE_TIME_FRACTION = np.inf
checkpoint.Checkpoint.save = lambda self, name, arrays: arrays["next_step"] > 3 or save(self, name, arrays)
checkpoint.Checkpoint.clear = lambda self: None
ratings = hs.read(f"{directory}/ratings.csv")
pairs = ratings.columns()["user"], ratings.columns()["item"]
predictions = [hs.as_model(spec).fit(ratings, checkpoint=directory).predict(*pairs) for spec in specs]
np.save(f"{directory}/predictions.npy", predictions)
"""


@pytest.fixture
def interrupt_after_saves(monkeypatch):
    """A function that makes every step save, and raises KeyboardInterrupt once, after `save_count` saves.

    It returns the list to which the name of each save is appended.
    """
    saved_names = []
    original_save = checkpoint.Checkpoint.save
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_MAX_SAVE_TIME_FRACTION", np.inf)

    def schedule_interrupt(save_count):
        def save_and_count(self, name, arrays):
            original_save(self, name, arrays)
            saved_names.append(name)
            if len(saved_names) == save_count:
                raise KeyboardInterrupt

        monkeypatch.setattr(checkpoint.Checkpoint, "save", save_and_count)
        return saved_names

    return schedule_interrupt


@pytest.mark.parametrize(
    "spec",
    ["funk", "funk:features=9", "sgd:epochs=6", "svd++:epochs=6", "als", QUICK_SPECS["bayes"], QUICK_SPECS["blend"]],
)
@pytest.mark.parametrize("save_count", [2, 7])
def test_interrupted_fit_resumes_with_identical_result(spec, save_count, interrupt_after_saves, tmp_path, caplog):
    train, test = split_train_test()
    interrupt_after_saves(save_count)
    with pytest.raises(KeyboardInterrupt):
        hs.as_model(spec).fit(train, checkpoint=tmp_path)
    with caplog.at_level("INFO"):
        resumed = hs.as_model(spec).fit(train, checkpoint=tmp_path)
    assert "Resuming" in caplog.text and not list(tmp_path.iterdir())
    np.testing.assert_array_equal(
        resumed.predict(*get_id_columns(test)), hs.as_model(spec).fit(train).predict(*get_id_columns(test))
    )


def test_checkpoint_of_other_job_or_truncated_file_is_ignored(interrupt_after_saves, tmp_path):
    train, test = split_train_test()
    model = hs.SGD(features=4, epochs=6)
    interrupt_after_saves(3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(train, checkpoint=tmp_path)
    np.testing.assert_array_equal(
        model.fit(test, checkpoint=tmp_path).predict(*get_id_columns(test)),
        model.fit(test).predict(*get_id_columns(test)),
    )
    (checkpoint_path,) = tmp_path.glob("*.npz")
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:200])
    np.testing.assert_array_equal(
        model.fit(train, checkpoint=tmp_path).predict(*get_id_columns(test)),
        model.fit(train).predict(*get_id_columns(test)),
    )


def test_interrupted_evaluation_reuses_finished_fits(interrupt_after_saves, tmp_path):
    ratings = split_train_test()[0]
    models = ["item-knn", "bias"]
    saved_names = interrupt_after_saves(4)
    with pytest.raises(KeyboardInterrupt):
        hs.evaluate(ratings, models, checkpoint=tmp_path, threads=1)
    resumed = hs.evaluate(ratings, models, checkpoint=tmp_path)
    assert len(saved_names) == 10
    assert resumed.predictions("arrow") == hs.evaluate(ratings, models).predictions("arrow")


def test_interrupted_tuning_resumes(interrupt_after_saves, tmp_path):
    ratings = split_train_test()[0]
    saved_names = interrupt_after_saves(6)
    with pytest.raises(KeyboardInterrupt):
        hs.tune(ratings, "item-knn", 12, checkpoint=tmp_path, threads=1)
    assert hs.tune(ratings, "item-knn", 12, checkpoint=tmp_path).trials == hs.tune(ratings, "item-knn", 12).trials
    assert len(saved_names) == 12


def test_fit_resumes_with_different_simd_width(tmp_path, caplog):
    specs = [f"{name}:features=5,epochs=6" for name in ("sgd", "svd++", "als", "funk")]
    specs.append("bayes:features=5,epochs=6,implicit=3,ordinal=false")
    train = split_train_test()[0]
    rows = zip(*get_id_columns(train), train.values, strict=True)
    lines = [f"{user},{item},{rating}\n" for user, item, rating in rows]
    (tmp_path / "ratings.csv").write_text("user,item,rating\n" + "".join(lines))
    # Enabling and then disabling AVX-512 selects its width without its instructions. NUMBA_OPT=0 compiles faster.
    cpu_features = "" if LANES == 16 else "+avx512f,-avx512f"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": cpu_features, "NUMBA_OPT": "0"}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path / "compiled")
    subprocess.run([sys.executable, "-c", PARTIAL_CHECKPOINT_SCRIPT, tmp_path, *specs], env=environment, check=True)
    ratings = hs.read(tmp_path / "ratings.csv")
    for spec, expected in zip(specs, np.load(tmp_path / "predictions.npy"), strict=True):
        caplog.clear()
        with caplog.at_level("INFO"):
            resumed = hs.as_model(spec).fit(ratings, checkpoint=tmp_path)
        assert "Resuming" in caplog.text and "damaged" not in caplog.text, spec
        np.testing.assert_allclose(resumed.predict(*get_id_columns(ratings)), expected, atol=0.01, err_msg=spec)


@pytest.mark.parametrize(("saved_width", "restored_width"), [(8, 16), (16, 8), (24, 32), (32, 24)])
def test_restore_adjusts_padding(saved_width, restored_width, tmp_path):
    job_checkpoint = checkpoint.Checkpoint(tmp_path)
    rows = np.zeros((2, saved_width), np.float32)
    rows[:, :5] = 1
    job_checkpoint.save("loop0", {"rows": rows, "next_step": np.array(2)})
    restored = np.full((2, restored_width), 9, np.float32)
    assert list(job_checkpoint.iterate_steps(3, {"rows": restored})) == [2]
    assert (restored == (np.arange(restored_width) < 5)).all()


def test_checkpoint_directory_may_start_with_tilde_of_unknown_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hs.SGD(features=2, epochs=2).fit(hs.simulate(500), checkpoint="~no-such-person")
    assert (tmp_path / "~no-such-person").is_dir()
