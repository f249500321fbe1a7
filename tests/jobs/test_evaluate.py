"""The figures of `evaluate`, and where they are computed."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import pytest
from support.cli import refusal, snugnet_cli, succeeds
from support.labelled import colour_classifier, echo, model, paint
from support.shared import model_path, shared

import snugnet
from snugnet.errors import InputError, SnugnetError, VerificationError
from snugnet.jobs.evaluate import intervals
from snugnet.jobs.evaluate.scorer import Scorer


def noisy_scores(count, classes=8, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, count)
    return (rng.normal(size=(count, classes)) + 1.5 * np.eye(classes)[labels]).astype(np.float32), labels


def test_accuracy_classes_and_confusions_are_those_counted_by_hand():
    x, y = noisy_scores(300)
    said = x.argmax(1)

    scores = snugnet.evaluate(echo("1,8"), (x, y), labels=list("abcdefgh"))

    assert (scores.count, scores.top1) == (300, (said == y).mean())
    assert scores.top5 == (np.argsort(-x)[:, :5] == y[:, None]).any(1).mean()
    assert [c.score for c in scores.classes] == sorted((said[y == n] == n).mean() for n in range(8))
    assert sum(c.count for c in scores.confusions) == (said != y).sum()
    worst = scores.confusions[0]
    cases = np.flatnonzero((y == worst.true) & (said == worst.predicted))
    assert (worst.count, worst.example) == (len(cases), f"sample {cases[0]}")
    assert worst.true_label == "abcdefgh"[worst.true]


def test_equal_scores_go_to_the_first_class_and_nan_is_never_right():
    flat = snugnet.evaluate(echo("1,8"), (np.zeros((8, 8), np.float32), np.arange(8)))
    assert (flat.top1, flat.top5, flat.ties) == (1 / 8, 5 / 8, 8)

    roots = model("x = input : f32[1,8]\ny = sqrt x\nreturn y")
    with pytest.warns(UserWarning, match="NaN or no class for 2 samples"):
        broken = snugnet.evaluate(roots, (-np.ones((2, 8), np.float32), [0, 1]), against=roots)
    assert (broken.top1, broken.top5, broken.agreement) == (0, 0, 0)


def test_intervals_match_published_values_and_cover_the_truth():
    # Newcombe, Statistics in Medicine 17 (1998), table I.
    assert intervals.of_share(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert intervals.of_share(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)

    sums = intervals.GroupedSums((2,))
    for number in range(1, 11):
        sums.add([number, 1])
    mean, (_, high) = sums.estimate(lambda s: s[0] / s[1])
    assert high - mean == pytest.approx(2.262 * np.std(range(1, 11), ddof=1) / np.sqrt(10), rel=1e-3)

    draws = np.random.default_rng(0).multinomial(400, [0.05, 0.02, 0.93], 2000)
    ends = np.array([intervals.of_paired_drop(lost, gained, 400) for lost, gained, _ in draws])
    assert 0.935 < ((ends[:, 0] < 0.03) & (ends[:, 1] > 0.03)).mean() < 0.97


def test_an_interval_does_not_depend_on_a_pattern_in_the_order():
    sums = intervals.GroupedSums((2,))
    for number in range(5000):
        sums.add([number % 2, 1])
    mean, (_, high) = sums.estimate(lambda s: s[0] / s[1])
    assert high - mean == pytest.approx(1.96 * 0.5 / np.sqrt(5000), rel=0.25)


def test_a_quantised_model_is_compared_with_its_float_one_on_the_same_reals():
    x, y = noisy_scores(200)
    coarse = np.round(x / 0.5) * 0.5
    ours, theirs = coarse.argmax(1), x.argmax(1)

    scores = snugnet.evaluate(echo("1,8", "i8", "q(0.5, 3)"), (x, y), against=echo("N,8"))

    assert (scores.top1, scores.against.top1) == ((ours == y).mean(), (theirs == y).mean())
    assert scores.agreement == (ours == theirs).mean() < 1
    assert (scores.lost, scores.gained) == (((theirs == y) & (ours != y)).sum(), ((ours == y) & (theirs != y)).sum())
    assert scores.drop == pytest.approx(scores.against.top1 - scores.top1)
    assert scores.snr_db["y"] == pytest.approx(10 * np.log10((x**2).sum() / ((x - coarse) ** 2).sum()), abs=1e-4)
    assert sum(scores.samples_by_snr_db.values()) == 200


@pytest.mark.parametrize("side", [3, 5])
def test_layouts_and_the_order_of_outputs_may_differ(tmp_path, side):
    first = model(f"x = input : f32[1,3,{side},6]\na = relu x\nb = mean x axes=(2,3)\nreturn a, b")
    last = model(f"x = input : f32[1,{side},6,3]\np = mean x axes=(1,2)\nq = relu x\nreturn p, q")

    for data in (np.random.default_rng(0).normal(size=(4, 3, side, 6)), [paint(tmp_path / "a.png", 1)]):
        scores = snugnet.evaluate(last, data, against=first)
        assert scores.agreement is None and len(scores.snr_db) == 2 and min(scores.snr_db.values()) > 120


def test_without_mean_and_std_the_float_model_gets_what_the_pixels_stand_for(tmp_path):
    data = [paint(tmp_path / "a.png", 0)]
    scores = snugnet.evaluate(echo("1,4,4,3", "i8", "q(0.003921569, -128)"), data, against=echo("1,4,4,3"))
    assert scores.snr_db == {"y": 150}


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("x = input : f32[1,1]\ny = sigmoid x", [[-2], [0.2], [3]]),
        ("x = input : f32[1,1]\ny = identity x", [[-2], [0.2], [3]]),
        ("x = input : f32[1,2]\ny = arg_max x axis=1 : i32[1]", [[1, 0], [0, 1], [0, 1]]),
    ],
)
def test_a_single_score_or_a_chosen_class_is_an_answer_too(text, answers):
    scores = snugnet.evaluate(model(f"{text}\nreturn y"), (np.float32(answers), [0, 1, 0]))
    assert (scores.top1, scores.top5) == (2 / 3, None)


def test_one_of_several_outputs_is_chosen_by_name():
    both, data = model("x = input : f32[1,8]\na = neg x\nb = identity x\nreturn a, b"), noisy_scores(10)
    with pytest.raises(InputError, match=r"several outputs .*--scores"):
        snugnet.evaluate(both, data)
    assert snugnet.evaluate(both, data, scores="b").top1 == (data[0].argmax(1) == data[1]).mean()


@pytest.mark.parametrize("form", ["last", "first", "classes", "flat"])
def test_mean_iou_is_over_all_scored_pixels(form):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 7, 6, 5)).astype(np.float32)
    x[..., 4] = -9
    said = x.argmax(3).repeat(2, 1).repeat(2, 2)
    masks = np.where(rng.random(said.shape) < 0.7, said, rng.choice([0, 1, 2, 3, 255], said.shape))
    tails = {
        "last": "y = identity x",
        "first": "y = transpose x order=(0,3,1,2)",
        "classes": "y = arg_max x axis=3 : i32[1,7,6]",
        "flat": "c = arg_max x axis=3 : i32[1,7,6]\ny = reshape c shape=(1,42)",
    }
    segmenter = model(f"x = input : f32[1,7,6,5]\n{tails[form]}\nreturn y")

    scores = snugnet.evaluate(segmenter, (x, masks), against=segmenter)

    true, got = masks[masks != 255], said[masks != 255]
    ious = [((true == n) & (got == n)).sum() / ((true == n) | (got == n)).sum() for n in range(4)]
    assert scores.mean_iou == pytest.approx(np.mean(ious)) and scores.pixel_accuracy == (true == got).mean()
    assert scores.intervals["mean_iou"][0] < scores.mean_iou < scores.intervals["mean_iou"][1]
    assert (scores.top1, scores.agreement, scores.drop) == (None, 1, 0)


def test_a_users_metric_gets_real_outputs_and_any_label_in_order():
    seen = []

    def errors(outputs, label):
        seen.append(label["n"])
        return {"error": abs(outputs[0] - label["want"]).max(), "odd": 1 if label["n"] % 2 else None}

    data = ((np.full(3, n, np.float32), {"n": n, "want": n + 0.5}) for n in range(40))
    scores = snugnet.evaluate(echo("1,3", "i8", "q(0.5, -100)"), data, metric=errors, jobs=2)

    assert (scores.metrics, scores.top1, seen) == ({"error": 0.5, "odd": 1}, None, list(range(40)))
    with pytest.raises(InputError, match=r"the metric 'all' gave .* for sample 0, not one number"):
        snugnet.evaluate(echo("1,8"), noisy_scores(3), metric={"all": lambda outputs, label: outputs[0]})


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (lambda y: (y + 7) % 8, "try --label-offset 1"),
        (lambda y: np.array([3, 5, 0, 7, 6, 2, 1, 4])[y], "in another order"),
        (lambda y: np.roll(y, 1), "no better than chance"),
    ],
)
def test_labels_that_seem_mistaken_are_remarked_on(change, hint):
    x, _ = noisy_scores(200)
    with pytest.warns(UserWarning, match=hint):
        snugnet.evaluate(echo("1,8"), (x, change(x.argmax(1))))


@pytest.fixture
def painted(tmp_path):
    """Nine of ten right, and one that cannot be read."""
    for n in range(10):
        paint(tmp_path / "val" / str(n % 3) / f"{n}.png", n % 3 if n else 2)
    (tmp_path / "val" / "1" / "cut.png").write_bytes((tmp_path / "val" / "1" / "1.png").read_bytes()[:50])
    snugnet.save(colour_classifier(), tmp_path / "m.tflite")
    return tmp_path / "m.tflite", tmp_path / "val"


def with_executor(kind):
    if kind == "threads":
        return ThreadPoolExecutor(3)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.mark.filterwarnings("ignore:1 sample could not be read")
@pytest.mark.parametrize("kind", ["jobs", "threads", "spawned"])
def test_workers_give_the_very_same_scores(painted, kind):
    loaded = snugnet.load(painted[0])
    alone = snugnet.evaluate(loaded, painted[1], against=colour_classifier())

    if kind == "jobs":
        assert snugnet.evaluate(loaded, painted[1], against=colour_classifier(), jobs=2) == alone
    else:
        with with_executor(kind) as executor:
            assert snugnet.evaluate(loaded, painted[1], against=colour_classifier(), executor=executor) == alone


@pytest.mark.filterwarnings("ignore:1 sample could not be read")
def test_a_dask_cluster_needs_none_of_the_files(painted, monkeypatch):
    from distributed import Client, LocalCluster

    loaded = snugnet.load(painted[0])
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        # The workers stay in the old folder, where this path leads nowhere.
        monkeypatch.chdir(painted[1].parent)
        scores = snugnet.evaluate(loaded, "val", executor=client.get_executor())

    assert scores == snugnet.evaluate(loaded, "val") and (scores.top1, len(scores.unreadable)) == (0.9, 1)


def test_a_worker_that_lacks_the_models_is_sent_them():
    class NewThreadEachTime:
        def submit(self, *call):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(*call)

    data = noisy_scores(100)
    assert snugnet.evaluate(echo("1,8"), data, executor=NewThreadEachTime()) == snugnet.evaluate(echo("1,8"), data)


@pytest.mark.parametrize(("jobs", "most"), [(1, 1), (2, 200)])
def test_only_a_few_samples_are_read_ahead(jobs, most):
    read, ahead, buffer = [0], [], np.zeros(8, np.float32)

    def samples():
        for read[0] in range(1000):
            buffer[:] = np.eye(8)[read[0] % 8]
            yield buffer, read[0] % 8

    scores = snugnet.evaluate(echo("1,8"), samples(), jobs=jobs, metric=lambda *_: ahead.append(read[0] - len(ahead)))

    assert scores.top1 == 1 and max(ahead) < most


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the patch must reach the workers")
def test_a_worker_that_dies_is_one_error(monkeypatch):
    monkeypatch.setattr(Scorer, "score", lambda *_: os._exit(9))
    with pytest.raises(SnugnetError, match="a worker ended"):
        snugnet.evaluate(echo("1,8"), noisy_scores(4), jobs=2)


def test_the_command_prints_and_writes_before_a_threshold_fails(painted, tmp_path):
    status, out, err = snugnet_cli("evaluate", *painted, "--min-top1", "95%", "--json", "--html", tmp_path / "p.html")

    document = json.loads(out)
    assert (status, document["top1"], document["count"]) == (1, 0.9, 10) and (tmp_path / "p.html").exists()
    assert document["unreadable"][0]["name"].endswith("cut.png") and len(document["failures"]) == 2
    assert "error: top-1 is 90%, below 95%; 1 sample could not be read" in err
    text = succeeds("evaluate", *painted, "--min-top1", "90%", "--max-unreadable", 1, "--against", painted[0])
    assert "10 samples, and 1 that could not be read" in text and "90.00%" in text and "cut.png" in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--min-top1", "75"], "for 75% give 0.75"),
        (["--max-drop", "1"], "for 1% give 0.01"),
        (["--min-top1", "nan"], "must be a number"),
        (["--min-agreement", "0.9"], "a model to compare against"),
        (["--min-iou", "0.5"], "needs a segmenter"),
        (["--jobs", "0"], "jobs must be"),
        (["--mean", "1,2"], "one for each of 3 channels"),
        (["--mean", "1,2", "--jobs", "2"], "one for each of 3 channels"),
    ],
)
def test_options_that_cannot_hold_are_refused(painted, options, cause):
    assert cause in refusal("evaluate", *painted, *options)


def test_the_page_replaces_no_sample(painted):
    assert "is the input file" in refusal("evaluate", *painted, "--html", painted[1] / "2" / "8.png")


@pytest.mark.parametrize("limit", [{"min_agreement": 1}, {"min_snr": 40}, {"max_drop": 0.001}, {"min_top5": 1}])
def test_each_threshold_raises_in_python(limit):
    with pytest.raises(VerificationError, match=r"below|above"):
        snugnet.evaluate(echo("1,8", "i8", "q(2, 0)"), noisy_scores(100), against=echo("1,8"), **limit)


def test_names_stay_text_on_the_page():
    evil = '"><script>alert(1)</script>$title'
    scores = snugnet.evaluate(echo("1,8"), noisy_scores(50), against=echo("1,8"), labels=[evil] * 8)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append

    parser.feed(scores.to_html(evil, evil))

    assert "script" not in tags and tags.count("section") == 5 and evil in texts and f"{scores.top1:.2%}" in texts


def test_a_real_classifier_knows_real_photographs():
    names = ["bird", "cat", "deer", "dog", "ship"]
    data = [(shared(f"samples/cifar10_{name}.jpg"), name) for name in names]
    int8, floating = (snugnet.load(model_path(f"mlperf_resnet8_{kind}.tflite")) for kind in ("int8", "f32"))

    scores = snugnet.evaluate(int8, data, against=floating, labels=shared("samples/cifar10_labels.txt"))

    assert (scores.top1, scores.against.top1, scores.agreement) == (1, 1, 1)
