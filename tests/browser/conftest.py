"""One Chromium serves every test, and each lake is made once: in a directory, and on MinIO."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

pytest.register_assert_rewrite("pages", "reported_lakes")

from pages import DESKTOP  # noqa: E402
from reported_lakes import BUCKET, Lake, load_fleet, load_hotel  # noqa: E402

import local_aws  # noqa: E402


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "install Chromium, and put it on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails the test if the page logs an error, opens a dialog or asks for anything else."""
    page, trouble = browser.new_page(viewport=DESKTOP), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))
    yield page
    page.close()
    assert trouble == []


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with local_aws.minio(tmp_path_factory.mktemp("s3"), [BUCKET]) as endpoint:
        yield endpoint


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture(scope="session")
def hotel(tmp_path_factory):
    """The example's lake, with its page at `hotel.address`."""
    return load_hotel(Lake(tmp_path_factory.mktemp("hotel")))


@pytest.fixture(scope="session", params=["directory", "s3"])
def fleet(request, tmp_path_factory):
    """Four orgs, each in another state, with the fleet's page at `fleet.address`."""
    endpoint = request.getfixturevalue("minio") if request.param == "s3" else None
    return load_fleet(Lake(tmp_path_factory.mktemp("fleet"), endpoint))
