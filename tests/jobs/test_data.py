import shutil

import numpy as np
import pytest
from PIL import Image

from snugnet.data import Classes, Preprocessing, read_labels, read_samples
from snugnet.data.arrays import read_arrays, write_arrays
from snugnet.errors import InputError
from snugnet.ir.text import parse

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def read(source, *types, keep_batches=False, **options):
    inputs = parse("\n".join(f"{name} = input : {text}" for name, text in zip("xy", types, strict=False))).inputs
    return [s.arrays for s in read_samples(source, inputs, Preprocessing(**options), keep_batches=keep_batches)]


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize(
    ("wanted", "options", "expected"),
    [
        ("u8[1,6,8,3] q(0.1, 7)", {}, PIXELS[None]),
        ("i8[1,6,8,3] q(0.1, 7)", {}, PIXELS[None].astype(int) - 128),
        ("f32[N,3,H,W]", {}, PIXELS.transpose(2, 0, 1)[None] / 127.5 - 1),
        ("f32[6,8,3]", {"std": 255}, PIXELS / 255),
        ("f32[6,8,3]", {"mean": 0, "std": 1}, PIXELS),
        ("f32[6,8,3]", {"mean": (0.4, 0.5, 0.6), "std": 0.25}, (PIXELS / 255 - (0.4, 0.5, 0.6)) / 0.25),
        ("i8[6,8,3] q(0.25, 3)", {"mean": 100, "std": 2}, np.clip((PIXELS - 100.0) * 2 + 3, -128, 127)),
        ("u8[1,6,8]", {}, np.asarray(Image.fromarray(PIXELS).convert("L"))[None]),
        ("u8[1,5,7,3]", {}, np.asarray(Image.fromarray(PIXELS).resize((7, 5), Image.Resampling.BILINEAR))[None]),
    ],
)
def test_an_image_is_laid_out_normalised_and_quantised(photo, wanted, options, expected):
    [[array]] = read(photo, wanted, **options)

    assert array.shape == expected.shape
    np.testing.assert_allclose(array, expected, atol=1e-6)


def test_every_kind_of_image_gives_its_pixels(tmp_path):
    grey = PIXELS[..., 0]
    palette = Image.frombytes("P", (8, 6), bytes(range(48)))
    palette.putpalette(PIXELS.tobytes())
    turned = Image.Exif()
    turned[0x0112] = 6
    cases = [
        (Image.fromarray(grey), {}, np.dstack([grey] * 3)),
        (Image.fromarray(grey.astype(np.uint16) * 257), {}, np.dstack([grey] * 3)),
        (palette, {"transparency": bytes(range(48))}, PIXELS),
        (Image.fromarray(np.dstack([PIXELS, grey])), {}, PIXELS),
        (Image.fromarray(np.rot90(PIXELS)), {"exif": turned}, PIXELS),
    ]
    for image, options, expected in cases:
        image.save(tmp_path / "é x.JPG", "PNG", **options)
        np.testing.assert_array_equal(read(tmp_path / "é x.JPG", "u8[6,8,3]")[0][0], expected)


def test_a_folder_is_searched_and_strays_are_skipped(photo, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / ".DS_Store").write_text("")
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "more" / "two.npy", np.stack([PIXELS, PIXELS]))
    shutil.make_archive(tmp_path / "backup", "zip", tmp_path, "notes.txt")

    with pytest.warns(UserWarning, match="notes.txt|backup.zip") as caught:
        samples = read(tmp_path, "u8[1,6,8,3]")

    assert len(caught) == 2
    np.testing.assert_array_equal(samples, [[PIXELS[None]]] * 3)


@pytest.mark.parametrize("change", [np.asfortranarray, lambda a: a.astype(">f8"), lambda a: a[0], lambda a: a[None]])
def test_an_array_in_any_form_becomes_the_input(tmp_path, change):
    array = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    np.save(tmp_path / "x.npy", change(array))

    [[found]] = read(tmp_path / "x.npy", "f32[1,3,4]")

    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.c_contiguous


def test_stacks_are_cut_into_batches():
    stack = np.arange(12, dtype=np.int8).reshape(4, 3)

    np.testing.assert_array_equal(read(stack, "i8[2,3]"), stack.reshape(2, 1, 2, 3))
    np.testing.assert_array_equal(read(iter([stack[:1], stack[1:]]), "i8[N,3]"), stack.reshape(4, 1, 1, 3))
    np.testing.assert_array_equal(read(stack, "i8[N,3]", keep_batches=True), [[stack]])


def test_several_inputs_come_by_name_or_in_order(tmp_path):
    x, y = np.int8([[1, 2]]), np.int8([[3, 4]])
    write_arrays(tmp_path / "named.npz", {"y": y, "x": x})
    np.savez(tmp_path / "plain.npz", x, y)
    np.save(tmp_path / "x.npy", x)

    for source in ([tmp_path / "named.npz"], tmp_path / "plain.npz", [tmp_path / "x.npy", y], [(x, y)]):
        np.testing.assert_array_equal(read(source, "i8[1,2]", "i8[1,2]"), [[x, y]])


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (np.zeros((1, 4), np.float32), "holds float32, but input 'x' takes int8; quantise it with scale 0.5"),
        (np.zeros((2, 5), np.int8), r"shape \[2,5\], but input 'x' takes \[1,4\]"),
        (np.zeros((0, 4), np.int8), "holds no images or arrays"),
        ({"a": 1, "b": 2}, r"the model's inputs are \['x'\]"),
        ("absent.npy", "cannot read absent.npy"),
        (__file__, "neither an image nor"),
        (3, "not int"),
    ],
)
def test_wrong_data_is_named(source, problem):
    with pytest.raises(InputError, match=problem):
        read(source, "i8[1,4] q(0.5, 0)")


def test_pickles_and_damaged_files_are_refused(tmp_path, photo):
    for save, name in ((np.save, "p.npy"), (np.savez, "p.npz")):
        save(tmp_path / name, np.array([{}]))
        with pytest.raises(InputError, match="pickled"):
            read_arrays(tmp_path / name)
        save(tmp_path / name, PIXELS)
    for path in (tmp_path / "p.npy", tmp_path / "p.npz", photo):
        content = path.read_bytes()
        for length in range(0, len(content) - 30, 17):
            path.write_bytes(content[:length])
            with pytest.raises(InputError):
                read(path, "u8[6,8,3]")


@pytest.mark.parametrize(
    "content",
    [
        "cat\ndog, big\ncafé".encode(),
        "cat \r\ndog, big\r\ncafé\r\n\r\n".encode("utf-8-sig"),
        "cat\rdog, big\rcafé".encode("utf-16"),
        "\ncat\n\ndog, big\ncafé".encode("cp1252"),
        "background\ncat\ndog, big\ncafé".encode(),
        "0  cat\n2\tcafé\n1:dog, big".encode(),
        "1. cat\n2. dog, big\n3. café".encode(),
        "{0: 'cat',\n 1: 'dog, big',\n 2: \"café\"}".encode(),
    ],
)
def test_label_files_in_any_form(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)

    assert read_labels(tmp_path / "labels", Classes("classifier", 3)) == {0: "cat", 1: "dog, big", 2: "café"}


def test_labels_that_start_with_numbers_keep_them_and_a_wrong_count_is_refused(tmp_path):
    (tmp_path / "labels").write_text("30 km/h\n50 km/h\n")

    assert read_labels(tmp_path / "labels", Classes("classifier", 2)) == {0: "30 km/h", 1: "50 km/h"}
    for classes in (1, 3):
        with pytest.raises(InputError, match=f"has 2 labels, but the model has {classes} classes"):
            read_labels(tmp_path / "labels", Classes("classifier", classes))


@pytest.mark.parametrize(
    "names", ["1 cent|2 cent|1 euro", "1 cent|2 cent|5 euro", "1 star|2 stars|3 stars", "0 deg|90 deg|180 deg"]
)
def test_numbers_that_are_no_indices_stay_in_the_names(tmp_path, names):
    (tmp_path / "labels").write_text(names.replace("|", "\n"))

    assert read_labels(tmp_path / "labels", Classes("classifier", 3)) == dict(enumerate(names.split("|")))


@pytest.mark.parametrize("text", ["a\nb\nc", "???\na\nb\nc", "__background__\na\nb\nc", "1 a\n3 c", "0 a\n2 c"])
def test_a_detectors_labels_skip_the_background(tmp_path, text):
    (tmp_path / "labels").write_text(text)

    labels = read_labels(tmp_path / "labels", Classes("detector", 3, omits_background=True))

    assert (labels[0], labels[2]) == ("a", "c")


@pytest.mark.parametrize("kind", ["detector", "segmenter"])
def test_too_few_labels_are_warned_of(tmp_path, kind):
    (tmp_path / "labels").write_text("a\nb")

    with pytest.warns(UserWarning, match="has 2 labels, but the model has 3 classes"):
        assert read_labels(tmp_path / "labels", Classes(kind, 3)) == {0: "a", 1: "b"}


def test_linked_folders_are_read_once(tmp_path):
    for folder, number in (("set/a", 1), ("elsewhere", 2), ("unrelated", 3)):
        (tmp_path / folder).mkdir(parents=True)
        np.save(tmp_path / folder / "x.npy", np.int8([number]))
    for name, target in {"b": "../elsewhere", "c": "a", "loop": ".", "up": "..", "gone": "nowhere"}.items():
        (tmp_path / "set" / name).symlink_to(target)

    with pytest.warns(UserWarning, match="gone is a broken link"):
        np.testing.assert_array_equal(read(tmp_path / "set", "i8[1]"), [[[1]], [[2]]])


@pytest.mark.parametrize(
    ("dtype", "white", "warned"),
    [("u2", 65535, False), ("f4", 1, False), ("i4", 255, True), ("i4", 65535, True), ("f4", 255, True)],
)
def test_a_deep_tiff_is_scaled_and_a_guess_is_told(tmp_path, recwarn, dtype, white, warned):
    Image.fromarray((PIXELS[..., 0] * (white / 255)).astype(dtype)).save(tmp_path / "x.tif")

    np.testing.assert_array_equal(read(tmp_path / "x.tif", "u8[1,6,8]"), [[PIXELS[None, ..., 0]]])
    assert [f"{white} is taken" in str(each.message) for each in recwarn] == [True] * warned


@pytest.mark.parametrize("levels", [np.int32([[0, 1 << 20]]), np.int32([[-1000, 200]]), np.float32([[-1, 1]])])
def test_a_tiff_of_unknown_range_is_refused(tmp_path, levels):
    Image.fromarray(levels).save(tmp_path / "x.tif")

    with pytest.raises(InputError, match="does not say which is white"):
        read(tmp_path / "x.tif", "u8[1,6,8]")


def test_faint_alpha_keeps_the_colours(tmp_path):
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0] % 3])).save(tmp_path / "x.png")
    expected = np.asarray(Image.fromarray(PIXELS).resize((7, 5), Image.Resampling.BILINEAR))

    for channels in (3, 4):
        np.testing.assert_array_equal(read(tmp_path / "x.png", f"u8[5,7,{channels}]")[0][0][..., :3], expected)


def test_what_is_left_out_of_an_image_is_warned_of(tmp_path):
    Image.fromarray(np.dstack([0 * PIXELS, PIXELS[..., 0]])).save(tmp_path / "ink.png")
    Image.fromarray(PIXELS).save(tmp_path / "pages.tif", save_all=True, append_images=[Image.fromarray(PIXELS)])

    for name, cause in (("ink.png", "one colour without its transparency"), ("pages.tif", "several pages")):
        with pytest.warns(UserWarning, match=cause):
            read(tmp_path / name, "u8[6,8,3]")


@pytest.mark.parametrize(
    ("given", "wanted", "options", "scaled", "corner", "size"),
    [
        ((50, 37), "u8[14,14,3]", {"resize": 16}, (21, 16), (4, 1), (14, 14)),
        ((37, 50), "u8[16,16,3]", {"resize": 16, "interpolation": "bicubic"}, (16, 21), (0, 2), (16, 16)),
        ((50, 37), "u8[H,W,3]", {"resize": 16}, (21, 16), (0, 0), (21, 16)),
        ((50, 37), "u8[H,W,3]", {"resize": 16, "crop": 11}, (21, 16), (5, 2), (11, 11)),
        ((50, 37), "u8[20,20,3]", {"crop": 20}, (50, 37), (15, 8), (20, 20)),
        ((40, 40), "u8[10,20,3]", {"resize": 12}, (24, 24), (2, 7), (20, 10)),
    ],
)
def test_the_shorter_side_is_resized_and_the_centre_cut_out(tmp_path, given, wanted, options, scaled, corner, size):
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (*given[::-1], 3), np.uint8))
    image.save(tmp_path / "a.png")
    resized = image.resize(scaled, Image.Resampling[options.get("interpolation", "bilinear").upper()])
    expected = np.asarray(resized.crop((*corner, corner[0] + size[0], corner[1] + size[1])), int)

    [[array]] = read(tmp_path / "a.png", wanted, **options)

    np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resize": 4}, "resize is 4, but the model's input is 6×6"),
        ({"resize": 0.875}, "a number of pixels"),
        ({"resize": 6, "crop": 7}, "does not fit"),
        ({"crop": 7}, "photo.png is 6×8, too small"),
        ({"interpolation": "cubic"}, "one of bilinear"),
    ],
)
def test_a_crop_that_cannot_be_made_is_refused(photo, options, cause):
    with pytest.raises(InputError, match=cause):
        read(photo, "u8[6,6,3]", **options)
