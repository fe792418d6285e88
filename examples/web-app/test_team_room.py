import random

import pytest
from playwright.sync_api import expect


def sign_in(page, user="ana", password="apples"):
    page.goto("/login")
    page.get_by_label("Name").fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
    return page


def upload(page, *paths):
    page.get_by_label("Choose files").set_input_files(paths)
    page.get_by_role("button", name="Upload").click()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


@pytest.fixture
def page(new_page):
    """Ana's page, signed in."""
    page = sign_in(new_page())
    expect(page).to_have_title("Team Room")
    return page


def test_a_visitor_is_asked_to_sign_in(new_page):
    page = new_page()
    page.goto("/")
    expect(page).to_have_url("/login")


def test_a_wrong_password_is_refused(new_page):
    page = sign_in(new_page(), password="pears")
    expect(page.get_by_role("alert")).to_have_text("Wrong name or password")
    assert page.context.cookies() == []


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_cookie_keeps_the_user_signed_in(new_page, dev_server, host):
    page = sign_in(new_page(host))
    expect(page).to_have_title("Team Room")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Hello, ana")
    assert page.evaluate("location.origin") == f"http://{host}:{dev_server}"
    assert [(c["name"], c["domain"]) for c in page.context.cookies()] == [("session", host)]


def test_signing_out_ends_the_session(page):
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_title("Sign in")
    page.goto("/")
    expect(page).to_have_url("/login")


def test_several_files_are_uploaded_at_once(page, tmp_path):
    agenda, menu = tmp_path / "agenda.txt", tmp_path / "café menu.txt"
    agenda.write_text("1. Lunch")
    menu.write_text("Soup")
    upload(page, agenda, menu)
    expect(page.get_by_role("list")).to_contain_text("agenda.txt 8 bytes")
    expect(page.get_by_role("list")).to_contain_text("café menu.txt 4 bytes")


def test_a_colleague_downloads_what_was_uploaded(page, new_page, tmp_path):
    photo = tmp_path / "photo.raw"
    photo.write_bytes(random.randbytes(2_000_000))
    upload(page, photo)
    expect(page.get_by_role("link", name="photo.raw")).to_be_visible()

    bo = sign_in(new_page(), "bo", "bananas")
    with bo.expect_download() as download:
        bo.get_by_role("link", name="photo.raw").click()
    download.value.save_as(tmp_path / "copy.raw")

    assert download.value.suggested_filename == "photo.raw"
    assert (tmp_path / "copy.raw").read_bytes() == photo.read_bytes()


def test_a_message_reaches_everybody_in_the_room(page, new_page):
    bo = sign_in(new_page("127.0.0.1"), "bo", "bananas")
    expect(bo.get_by_role("button", name="Send")).to_be_enabled()
    say(page, "Lunch?")
    expect(bo.get_by_role("log")).to_have_text("ana: Lunch?")
    say(bo, "Soup!")
    expect(page.get_by_role("log")).to_have_text("ana: Lunch? bo: Soup!")


def test_messages_arrive_once_and_in_order(page):
    for number in range(5):
        say(page, str(number))
    expect(page.get_by_role("log")).to_have_text("ana: 0 ana: 1 ana: 2 ana: 3 ana: 4")


def test_the_chat_is_saved_as_a_file(page, tmp_path):
    say(page, "Ship it")
    expect(page.get_by_role("log")).to_have_text("ana: Ship it")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save chat").click()
    download.value.save_as(tmp_path / "chat.txt")
    assert (tmp_path / "chat.txt").read_text() == "ana: Ship it\n"
