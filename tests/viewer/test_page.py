"""`splatserve view` in headless Chromium. The tests share one page, which is slow to open."""

import io
import json
import re
import shutil
import time

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

from splatserve import Camera, Client, Output
from tests.support.pictures import psnr
from tests.support.serving import PATIENCE_SECONDS, run_cli, running_server
from tests.support.writers import random_gaussians, write_ply
from tests.viewer.previews import running_preview

WIDTH, HEIGHT = 720, 480
CLEAR = np.s_[:, :380]  # what the panel leaves uncovered
SAME_DB = 30  # JPEG against PNG gives over 40 dB, and another view under 20
MARKUP = "<img src=x> **bold** [link](x)"
CHROMIUM_FLAGS = ["--disable-quic", "--enable-unsafe-swiftshader"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=1000 * PATIENCE_SECONDS / 4)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_ply(folder / "cloud.ply", random_gaussians(300, seed=1))
    (folder / "cloud.toml").write_text("up = [1, 0, 0]")
    (folder / f"{MARKUP}.ply").write_bytes((folder / "cloud.ply").read_bytes()[:-100])
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with running_server(folder) as server, Client(server.address) as client:
        yield client


@pytest.fixture(scope="module")
def url(browser, folder):
    with running_preview(folder / "cloud.ply", folder / f"{MARKUP}.ply", "--backend", "cpu") as url:
        yield url


@pytest.fixture(scope="module")
def page(browser, url):
    page = browser.new_page(
        viewport={"width": WIDTH, "height": HEIGHT},
        permissions=["clipboard-read", "clipboard-write"],
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{url}/?fixedDpr=1")  # or viser blurs the canvas on a busy machine
    page.add_style_tag(content=".mantine-Notifications-root {display: none}")  # on software WebGL
    choose(page, "Resolution", f"{HEIGHT}p")
    yield page
    assert requested[0].startswith(url)
    assert not [each for each in requested if not each.startswith((url, "blob:", "data:"))]


def choose(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def camera_of(page):
    return Camera(**json.loads(page.get_by_label("Camera", exact=True).input_value()))


def pixels(file):
    return np.array(PIL.Image.open(file).convert("RGB"))[CLEAR]


def wait_for_picture(page, expected):
    """Gives the picture in the window once it matches `expected()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS / 4
    while True:
        picture, wanted = pixels(io.BytesIO(page.screenshot())), expected()
        if picture.shape == wanted.shape and psnr(picture, wanted) > SAME_DB:
            assert picture.std() > 10
            return picture
        assert time.monotonic() < deadline, f"the page differs: {psnr(picture, wanted):.1f} dB"


def wait_for_frame(page, client, model, **request):
    def expected():
        (image,) = client.render(model, camera_of(page), **request).images.values()
        return image.to_numpy()[CLEAR]

    return wait_for_picture(page, expected)


def test_dragging_changes_the_picture_and_the_copied_camera_renders_it(
    page, client, folder, tmp_path
):
    choose(page, "Model", "cloud")
    default = client.models.get("cloud").default_camera
    start = Camera(width=WIDTH, height=HEIGHT, world_to_camera=default.world_to_camera)
    before = wait_for_picture(page, lambda: client.render("cloud", start).color.to_numpy()[CLEAR])

    page.mouse.move(100, 200)
    page.mouse.down()
    page.mouse.move(220, 240, steps=4)
    page.mouse.up()
    expect(page.get_by_role("status")).to_contain_text(" fps")
    camera = None
    while camera != (camera := camera_of(page)):  # it glides to a halt
        after = wait_for_frame(page, client, "cloud")
    assert psnr(before, after) < SAME_DB - 5
    assert camera.up == (1, 0, 0)

    page.get_by_role("button", name="Copy camera").click()
    (tmp_path / "camera.json").write_text(page.evaluate("navigator.clipboard.readText()"))
    options = ("--camera", "camera.json", "-o", "copy.png", "--backend", "cpu")
    result = run_cli("render", folder / "cloud.ply", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert psnr(pixels(tmp_path / "copy.png"), after) > SAME_DB


def test_it_shows_depth_and_normals(page, client):
    choose(page, "Model", "cloud")
    for name in ("depth", "normals"):
        choose(page, "Show", name.capitalize())
        wait_for_frame(page, client, "cloud", output=Output(color=False, **{name: "preview"}))
    choose(page, "Show", "Colour")


def test_a_broken_model_is_reported_as_text_and_can_be_tried_again(page, folder):
    choose(page, "Model", MARKUP)
    expect(page.locator("span[role=alert]")).to_contain_text(MARKUP)
    assert page.locator("img[src=x], a[href=x]").count() == 0

    shutil.copy(folder / "cloud.ply", folder / f"{MARKUP}.ply")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("status")).to_contain_text("splats in view")


def test_time_can_be_set_and_played(page, client):
    choose(page, "Model", "demo")
    seconds = page.locator(".mantine-NumberInput-input")
    seconds.fill("1.5")
    wait_for_frame(page, client, "demo", time_seconds=1.5)
    page.get_by_label("Play").click()
    expect(seconds).not_to_have_value(re.compile(r"^1\.50?$"))
    page.get_by_label("Play").click()


def test_a_page_from_another_origin_gets_no_model(browser, url):
    page = browser.new_page(viewport={"width": WIDTH, "height": 200})
    page.goto(f"{url.replace('127.0.0.1', 'localhost')}/?websocket={url.replace('http', 'ws')}")
    expect(page.get_by_text("not the preview's own")).to_be_visible()
    assert page.get_by_label("Model").count() == 0
    page.close()
