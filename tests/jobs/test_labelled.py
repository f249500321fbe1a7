"""The forms of data that `evaluate` reads."""

import json
import wave
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.cli import succeeds
from support.labelled import COLOURS, colour_classifier, echo, model, paint

import snugnet
from snugnet.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.* could not be read")


def evaluate(data, **options):
    return snugnet.evaluate(colour_classifier(), data, **options)


@pytest.mark.parametrize(
    ("folders", "options"),
    [
        (("B", "a", "c"), {}),
        (("0", "01", "2"), {}),
        (("1", "2", "3"), {"label_offset": -1}),
        (("red", "Green", "deep_blue"), {"labels": ["red", "green", "deep blue"]}),
        (("n00000003", "lime", "n00000001"), {"labels": ["n00000003 red", "n00000002 green, lime", "n00000001 blue"]}),
        (("n1", "n2", "n3"), {"labels": COLOURS}),
        (("50", "30", "2"), {"labels": ["50", "30", "2"]}),
    ],
)
def test_a_folder_is_a_class_by_its_name_its_number_or_its_place(tmp_path, folders, options):
    for colour, name in enumerate(folders):
        paint(tmp_path / name / "more" / "a.png", colour)
    (tmp_path / "README.txt").write_text("hello")
    (tmp_path / folders[0] / "Thumbs.db").write_text("")
    (tmp_path / "__MACOSX").mkdir()

    scores = evaluate(tmp_path, **options)

    assert (scores.count, scores.top1, scores.unreadable) == (3, 1, ())


@pytest.mark.parametrize(
    ("folders", "options", "cause"),
    [
        (("a", "b"), {}, "the data has 2 classes .* the model has 3; --labels"),
        (("1", "2", "3"), {}, "--label-offset -1"),
        (("red", "gren"), {"labels": COLOURS}, "'gren' is none of the model's classes"),
        (("crane",), {"labels": ["crane", "x", "crane"]}, "names the classes 0 and 2"),
    ],
)
def test_classes_that_do_not_fit_the_model_are_refused(tmp_path, folders, options, cause):
    for name in folders:
        paint(tmp_path / name / "a.png", 0)
    with pytest.raises(InputError, match=cause):
        evaluate(tmp_path, **options)


def test_whatever_cannot_be_read_is_named_and_counted(tmp_path):
    paint(tmp_path / "0" / "good.png", 0)
    paint(tmp_path / "loose.png", 0)
    (tmp_path / "0" / "empty.jpg").touch()
    (tmp_path / "0" / "link.png").symlink_to("nowhere")
    np.save(tmp_path / "0" / "small.npy", np.zeros((2, 2), np.float32))
    np.save(tmp_path / "0" / "nan.npy", np.full((4, 4, 3), np.nan))

    with pytest.warns(UserWarning, match="5 samples could not be read"):
        scores = evaluate(tmp_path)

    assert (scores.count, scores.top1) == (1, 1) and all(each.name in each.reason for each in scores.unreadable)
    (tmp_path / "0" / "good.png").unlink()
    with pytest.raises(InputError, match="none of the 5 samples can be read"):
        evaluate(tmp_path)


@pytest.fixture
def listed(tmp_path):
    for colour, name in enumerate(("r.png", "sub/g é.png", "b,1.png")):
        paint(tmp_path / name, colour)

    def score(text, encoding="utf-8", **options):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return evaluate(tmp_path / "list.txt", **options)

    return score


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "r.png 0\nsub/g é.png   1\nb,1.png 2",
        'file,size,label\n,kB,\nr.png,1,0\nsub/g é.png,1,1\n"b,1.png",1,2',
        "0 r.png\n1 sub/g é.png\n2 b,1.png\n",
        "# made today\r\nr.png\tred\r\n\r\nsub\\g é.png\tGreen\r\n#r.png\tblue\r\nb,1.png\tblue \r\n",
        'file,label\nr.png,0.0\nsub/g é.png, 1.0\n"b,1.png",2.0\n,\n',
        "sep=;\nTest set;;\nLabel;Note;Image\nred;;r.png\ngreen;x;sub/g é.png\nLabel;Note;Image\nblue;;b,1.png\n",
        ',path,kind\n0,r.png,red\n1,sub/g é.png,green\n2,"b,1.png",blue\n',
    ],
)
def test_a_list_is_read_however_it_was_saved(listed, text, encoding):
    scores = listed(text, encoding, labels=COLOURS)
    assert (scores.count, scores.top1, scores.unreadable) == (3, 1, ())


@pytest.mark.parametrize(
    "text",
    [
        "1.png 2\n2.png 0\n3.png 1\n",
        "1 2\n2 0\n3 1\n",
        "id,label\n1,2.000000\n2,0.000000\n3,1.000000\n",
        "label;image\n2;1\n0;2\n1;3\n",
        ",id,label\n1,3,1\n2,1,2\n3,2,0\n",
        "id,image,label\n1,3,1\n2,1,2\n3,2,0\n",
    ],
)
def test_a_list_may_follow_its_folder_and_leave_out_suffixes(tmp_path, text):
    for name, colour in (("1", 2), ("2", 0), ("3", 1), ("4", 1)):
        paint(tmp_path / "photos" / f"{name}.png", colour)
    (tmp_path / "list.csv").write_text(text)
    scores = snugnet.evaluate(colour_classifier(), (tmp_path / "photos", tmp_path / "list.csv"))
    assert (scores.count, scores.top1, scores.unreadable) == (3, 1, ())


@pytest.mark.parametrize("spelling", [".3f", ".18e"])
def test_labels_that_were_saved_as_floats_keep_their_order(tmp_path, spelling):
    for number, row in enumerate(np.eye(12, dtype=np.float32)):
        np.save(tmp_path / f"{number}.npy", row[None])
    (tmp_path / "list.csv").write_text("".join(f"{number}.npy,{number:{spelling}}\n" for number in range(12)))
    assert snugnet.evaluate(echo("1,12"), tmp_path / "list.csv").top1 == 1


def test_a_stem_that_two_files_share_is_not_guessed(tmp_path):
    for name, colour in (("a.png", 0), ("b.png", 1), ("b.bmp", 2)):
        paint(tmp_path / "photos" / name, colour)
    (tmp_path / "list.csv").write_text("a,0\nb,1\n")
    with pytest.warns(UserWarning, match="1 sample could not be read"):
        assert snugnet.evaluate(colour_classifier(), (tmp_path / "photos", tmp_path / "list.csv")).count == 1


def test_accents_may_be_composed_in_either_way(listed):
    assert listed("sub/g e\u0301.png 1").top1 == 1


def test_no_line_of_a_list_is_dropped_in_silence(listed):
    scores = listed("r.pgn,0\nr.png,0\ngone.png,1\nr.png,\n,2\nTotal,5\n")
    assert (scores.count, len(scores.unreadable)) == (1, 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("r.png,0\nr.png,7\n", "line 2 has class 7"),
        ("r.png,0,5\nr.png,1,6\n", "give one of them the header 'label'"),
        ("file,label\nr.png,red, dark\n", "line 2, has more cells"),
        ('r.png,"0\nr.png,1\nr.png,2\n', "stray quotation mark"),
        ("gone.png 0\n", "names no file that is there"),
        ("r.png\n", "has no labels"),
        ("\n", "is empty"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(listed, text, cause):
    with pytest.raises(InputError, match=cause):
        listed(text)


LABELS = np.array([0, 1, 2, 2, 1])
PIXELS = (40 + 160 * np.eye(3, dtype=np.uint8)[LABELS])[:, None, None].repeat(4, 1).repeat(4, 2)
REALS = PIXELS / np.float32(255)


@pytest.mark.parametrize(
    "data",
    [
        (REALS, LABELS),
        (PIXELS, LABELS[:, None]),
        (PIXELS.repeat(2, 1), np.eye(3)[LABELS]),
        (REALS.transpose(0, 3, 1, 2), LABELS.tolist()),
        (list(REALS), np.array(["a", "b", "c"])[LABELS]),
        {"x_train": 0, "y_train": 0, "x_test": PIXELS, "y_test": LABELS},
        {"x": REALS, "labels": LABELS},
        list(zip(REALS, LABELS, strict=True)),
        [[REALS[:3], LABELS[:3]], [REALS[3:4], LABELS[3:4]], [REALS[4:], np.eye(3)[LABELS[4:]]]],
        [(Image.fromarray(pixels), label) for pixels, label in zip(PIXELS, LABELS, strict=True)],
        [({"x": reals[None]}, label) for reals, label in zip(REALS, LABELS, strict=True)],
    ],
)
def test_arrays_and_iterables_in_any_form(data):
    scores = evaluate(data)
    assert (scores.count, scores.top1, scores.unreadable) == (5, 1, ())


def test_an_open_first_axis_is_a_batch_or_with_one_label_a_sequence():
    resizable = colour_classifier()
    [image] = resizable.graph.inputs
    image.type = replace(image.type, resizable=frozenset({0}))
    assert snugnet.evaluate(resizable, (PIXELS, LABELS)).count == 5

    averaging = model("x = input : f32[T,3]\ny = mean x axes=(0,)\nreturn y")
    scores = snugnet.evaluate(averaging, [(np.eye(3, dtype=np.float32)[[n, n, 0]], n) for n in (1, 2)])
    assert (scores.count, scores.top1) == (2, 1)


def test_a_folder_of_sounds(tmp_path):
    for name, samples in (("0/a.wav", [9, 0]), ("1/a.wav", [0, 9]), ("1/long.wav", [0] * 4), ("1/short.wav", [0])):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with wave.open(str(tmp_path / name), "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes(np.array(samples, "<i2").tobytes())

    scores = snugnet.evaluate(echo("1,2"), tmp_path)

    assert (scores.count, scores.top1, len(scores.unreadable)) == (2, 1, 2)


def test_a_data_loader_and_its_data_set():
    torch = pytest.importorskip("torch")
    pairs = torch.utils.data.TensorDataset(torch.from_numpy(REALS), torch.from_numpy(LABELS))
    for data in (pairs, torch.utils.data.DataLoader(pairs, batch_size=2)):
        assert [getattr(evaluate(data), name) for name in ("count", "top1")] == [5, 1]


def test_array_files_on_the_command_line(tmp_path):
    snugnet.save(colour_classifier(), tmp_path / "m.tflite")
    np.savez(tmp_path / "set.npz", REALS, LABELS)
    np.save(tmp_path / "x.npy", REALS)
    np.save(tmp_path / "y.npy", LABELS)
    for data in (["set.npz"], ["x.npy", "y.npy"]):
        document = json.loads(succeeds("evaluate", tmp_path / "m.tflite", *(tmp_path / n for n in data), "--json"))
        assert (document["count"], document["top1"]) == (5, 1)


def test_a_model_with_several_inputs_takes_them_by_name_or_in_order():
    difference = model("a = input : f32[1,3]\nb = input : f32[1,3]\ny = sub a b\nreturn y")
    a, b = np.zeros((5, 3), np.float32), -np.eye(3, dtype=np.float32)[LABELS]
    pairs = list(zip(zip(a, b, strict=True), LABELS, strict=True))
    for data in ({"b": b, "a": a, "y": LABELS}, ({"b": b, "a": a}, LABELS), ((a, b), LABELS), pairs):
        assert snugnet.evaluate(difference, data).top1 == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((REALS, LABELS[:4]), "5 and 4 rows"),
        ((REALS, LABELS + 0.5), "is 0.5, and not a class"),
        ((REALS, LABELS - 1), "sample 0 has class -1"),
        ({"a": REALS, "b": LABELS}, "call the inputs 'x' and the labels 'labels'"),
        ([(REALS, 1)], "a batch of 5"),
        ([], "has no samples"),
        (7, "not int"),
    ],
)
def test_arrays_that_are_no_labelled_set_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(data)


def test_masks_are_found_and_cropped_as_their_images_are(tmp_path):
    classes = np.random.default_rng(0).integers(0, 3, (4, 8)).astype(np.uint8)
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for name in "abc":
        Image.fromarray(255 * np.eye(3, dtype=np.uint8)[classes]).save(tmp_path / "images" / f"{name}.bmp")
    fine = Image.fromarray(classes.repeat(3, 0).repeat(3, 1))
    fine.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    fine.save(tmp_path / "masks" / "a.png")
    fine.convert("RGB").save(tmp_path / "masks" / "b_mask.png")
    (tmp_path / "list.csv").write_text("mask,image\nmasks/a.png,images/a.bmp\n")

    pair, faults = (tmp_path / "images", tmp_path / "masks"), ["is in colour", "has no mask"]
    for data, reasons in ((tmp_path, faults), (pair, faults), (tmp_path / "list.csv", [])):
        scores = snugnet.evaluate(echo("1,4,4,3"), data, resize=4)
        assert scores.mean_iou == 1 and sum(each.count for each in scores.classes) == 12 * 12
        assert all(reason in each.reason for reason, each in zip(reasons, scores.unreadable, strict=True))


@pytest.mark.parametrize(
    ("mask", "scored"), [([[0, 255], [255, 0]], 4), ([[1, 200], [255, 9]], 4), ([[0, 1], [1, 255]], 3)]
)
def test_a_mask_of_two_classes_may_be_black_and_white(mask, scored):
    portrait = model("x = input : f32[1,2,2,1]\ny = sigmoid x\nreturn y")
    scores = snugnet.evaluate(portrait, [(np.float32([[-1, 0.3], [1, -0.3]]), np.uint8(mask))])
    assert scores.mean_iou == 1 and sum(each.count for each in scores.classes) == scored
