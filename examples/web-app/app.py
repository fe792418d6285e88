"""Team Room: sign in, share files and chat. `python app.py` is its dev server.

It listens on localhost, at APP_PORT or else 3000, and keeps everything in memory.
"""

import html
import os
import secrets
from pathlib import Path
from urllib.parse import quote

from aiohttp import WSMsgType, web

STATIC = Path(__file__).with_name("static")
PASSWORDS = {"ana": "apples", "bo": "bananas"}

sessions = {}  # The user for each cookie.
files = {}  # The content for each name.
chat_sockets = set()
routes = web.RouteTableDef()


def render(name, **values):
    page = (STATIC / name).read_text(encoding="utf-8").format(**values)
    return web.Response(text=page, content_type="text/html")


def signed_in_user(request):
    if user := sessions.get(request.cookies.get("session")):
        return user
    raise web.HTTPSeeOther("/login")


@routes.get("/login")
async def login_form(request):
    return render("login.html", problem="")


@routes.post("/login")
async def login(request):
    form = await request.post()
    if PASSWORDS.get(form.get("user")) != form.get("password", ""):
        return render("login.html", problem="Wrong name or password")
    session = secrets.token_urlsafe()
    sessions[session] = form["user"]
    redirect = web.HTTPSeeOther("/")
    redirect.set_cookie("session", session, httponly=True, samesite="Lax")
    raise redirect


@routes.post("/logout")
async def logout(request):
    sessions.pop(request.cookies.get("session"), None)
    raise web.HTTPSeeOther("/login")


@routes.get("/")
async def room(request):
    user = signed_in_user(request)
    items = [
        f'<li><a href="/files/{quote(name, safe="")}">{html.escape(name)}</a> {len(content)} bytes'
        for name, content in files.items()
    ]
    return render("room.html", user=user, files="".join(items))


@routes.post("/files")
async def upload(request):
    signed_in_user(request)
    for field in (await request.post()).getall("files", []):
        if isinstance(field, web.FileField):
            files[field.filename] = field.file.read()
    raise web.HTTPSeeOther("/")


@routes.get("/files/{name}")
async def download(request):
    signed_in_user(request)
    name = request.match_info["name"]
    if name not in files:
        raise web.HTTPNotFound
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return web.Response(body=files[name], headers={"Content-Disposition": disposition})


@routes.get("/chat")
async def chat(request):
    user = signed_in_user(request)
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    chat_sockets.add(socket)
    try:
        async for message in socket:
            if message.type is WSMsgType.TEXT:
                await broadcast(f"{user}: {message.data}")
    finally:
        chat_sockets.remove(socket)
    return socket


async def broadcast(line):
    for socket in list(chat_sockets):
        try:
            await socket.send_str(line)
        except ConnectionError:
            continue  # That user has just left.


if __name__ == "__main__":
    app = web.Application(client_max_size=32 << 20)
    app.add_routes([*routes, web.static("/static", STATIC)])
    port = int(os.environ.get("APP_PORT", "3000"))
    web.run_app(app, host="127.0.0.1", port=port, shutdown_timeout=0.1)
