import numpy as np
import pytest
from PIL import Image, ImageOps

from gamblerlab import InputError, load_dataset
from gamblerlab.data.images import Header, ImageFile, read_headers, read_image
from gamblerlab.data.locate import find_images
from gamblerlab.data.problems import Problems
from support import coco, write, write_image


def turned(path, orientation):
    """Save a dark picture with a bright patch; return it as stored and as a viewer shows it."""
    stored = Image.new("L", (100, 80))
    stored.paste(255, (10, 20, 40, 40))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(path, exif=exif)
    return stored, ImageOps.exif_transpose(Image.open(path))


def patch(image):
    return image.convert("L").point(lambda value: 255 * (value > 128)).getbbox()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_drawn_on_the_shown_image_stay_on_it(tmp_path, orientation, suffix):
    _, shown = turned(tmp_path / f"1.{suffix}", orientation)
    document = coco([], size=shown.size)
    document["images"][0]["file_name"] = f"1.{suffix}"
    [file] = find_images(load_dataset(write(tmp_path / "a.json", document)))
    assert patch(read_image(file)) == patch(shown)


def test_a_sideways_tiff_is_refused_before_any_pixel_is_read(tmp_path):
    turned(tmp_path / "a.tif", 6)
    write(tmp_path / "classes.txt", "patch")
    with pytest.raises(InputError, match="stored sideways"):
        load_dataset(tmp_path)


def test_a_tool_that_ignored_exif_is_recognised_for_the_whole_dataset(tmp_path):
    stored, _ = turned(tmp_path / "1.jpg", 6)
    turned(tmp_path / "2.jpg", 3)  # upside down: its size alone cannot tell
    files = find_images(load_dataset(write(tmp_path / "a.json", coco([], (1, 2)))))
    assert [patch(read_image(file)) for file in files] == [patch(stored)] * 2


def test_yolo_fractions_are_of_the_shown_image(tmp_path):
    _, shown = turned(tmp_path / "a.jpg", 6)
    write(tmp_path / "a.txt", "0 0.625 0.25 0.25 0.3")
    write(tmp_path / "classes.txt", "patch")
    dataset = load_dataset(tmp_path)
    assert dataset.objects.boxes[0] == pytest.approx(patch(shown))
    assert patch(read_image(find_images(dataset)[0])) == patch(shown)


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (8, 8), 90), "a.png", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "a.png", (255, 255, 255)),
        (Image.new("RGB", (8, 8), (200, 30, 9)).quantize(), "a.png", (200, 30, 9)),
        (Image.new("RGBA", (8, 8), (200, 30, 9, 255)), "a.png", (200, 30, 9)),
        (Image.new("RGBA", (8, 8), (200, 30, 9, 0)), "a.png", (255, 255, 255)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", (255, 0, 0)),
        (Image.new("I;16", (8, 8), 257 * 90), "a.png", (90, 90, 90)),
        (Image.new("I;16", (8, 8), 257 * 90), "a.tif", (90, 90, 90)),
        (Image.new("F", (8, 8), 0.2), "a.tif", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, image, name, colour):
    image.save(tmp_path / name)
    pixels = np.asarray(read_image(ImageFile(tmp_path / name, (8, 8), turn=False)))
    assert pixels[4, 4].tolist() == pytest.approx(colour, abs=1)


def test_a_truncated_image_is_an_error_and_not_a_grey_picture(tmp_path):
    path = tmp_path / "a.jpg"
    Image.effect_noise((100, 80), 50).save(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"a\.jpg cannot be decoded"):
        read_image(ImageFile(path, (100, 80), turn=False))


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch):
    write_image(tmp_path / "1.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(InputError, match="exceeds limit"):
        find_images(load_dataset(write(tmp_path / "a.json", coco([]))))


RAMP = np.tile(np.arange(256), (4, 1))


def pixels_of(path):
    return np.asarray(read_image(ImageFile(path, (256, 4), turn=False)))


@pytest.mark.parametrize(
    ("values", "name"),
    [
        *(
            ((RAMP * (2**bits - 1) // 255).astype(np.uint16), "a.png")
            for bits in (8, 10, 12, 14, 16)
        ),
        ((29000 + 4 * RAMP).astype(np.uint16), "thermal.tif"),
        ((8 * RAMP - 1000).astype(np.int32), "signed.tif"),
        (RAMP.astype(np.float32), "a.tif"),
    ],
)
def test_deep_images_keep_their_contrast(tmp_path, values, name):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_allclose(pixels_of(tmp_path / name)[..., 0], RAMP, atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_keeps_its_contrast(tmp_path, name, bits):
    cv2 = pytest.importorskip("cv2")
    colours = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
    cv2.imwrite(tmp_path / name, (colours[..., ::-1] * (2**bits - 1) // 255).astype(np.uint16))
    np.testing.assert_allclose(pixels_of(tmp_path / name), colours, atol=1)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("options", [{}, {"progressive": True, "comment": b"x" * 5000}])
def test_headers_are_pillows(tmp_path, mode, options):
    suffixes = {"CMYK": ["jpg"], "L": ["jpg", "png"], "RGB": ["jpg", "png"]}.get(mode, ["png"])
    for path in (tmp_path / f"a.{suffix}" for suffix in suffixes):
        Image.new(mode, (301, 17)).save(path, **options)
        with Image.open(path) as image:
            assert read_headers([path], Problems(path)) == [Header(image.size, 1, image.mode)]
