// The live view of one lease: over the console as a dialog, or as the whole of watch.html.

import { clock, dotted, duration } from "./components.js";
import { draw, h } from "./dom.js";
import { listen } from "./live_input.js";
import { control, watch } from "./live_socket.js";

const STYLES = new URL("live.css", import.meta.url).href;
const NOTE_MS = 8_000;
const ANDROID_KEYS = { Back: "GoBack", Home: "GoHome", Recents: "AppSwitch" };
const ENDINGS = {
  released: "Its holder released it.",
  expired: "It was not renewed in time.",
  killed: "An operator ended it.",
  "device-lost": "Its device was lost.",
  "max-hold": "It was held for as long as is allowed.",
};

const sentence = (error) => [error.message, error.hint].filter(Boolean).join(" ");

/** Open the view in a modal dialog. Returns `{close}`. */
export function openLive(target) {
  if (![...document.querySelectorAll("link")].some((link) => link.href === STYLES)) {
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: STYLES }));
  }
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const close = () => dialog.close();
  const view = new LiveView(dialog, target, close);
  dialog.addEventListener("close", () => {
    view.stop();
    dialog.remove();
  });
  dialog.addEventListener("keydown", (event) => event.stopPropagation()); // The console's shortcuts.
  dialog.showModal();
  return { close };
}

export class LiveView {
  #root; #target; #onclose; #watching; #ticker;
  #state = null;
  #endsAt = 0;
  #lost = null; // Why the link is down, while it is.
  #ended = null;
  #paintedAt = null;
  #staleSince = null;
  #control = null; // {link, listening, isReady}, from the click on "Take control".
  #note = { text: "", until: 0 };

  /** `target` is `{leaseId, token, canControl, deviceName?}`. Without `onclose` there is no button to close it. */
  constructor(root, target, onclose) {
    [this.#root, this.#target, this.#onclose] = [root, target, onclose];
    root.classList.add("live");
    root.setAttribute("aria-labelledby", "live-title");
    this.#draw();
    this.#ticker = setInterval(() => this.#draw(), 1000);
    this.#watching = watch(target, {
      onframe: (jpeg) => this.#paint(jpeg),
      onstate: (state) => {
        [this.#state, this.#lost] = [state, null];
        this.#endsAt = performance.now() + state.remainingMs;
        this.#draw();
      },
      onlost: (error) => {
        this.#lost = error?.message ?? "The link to the daemon is down.";
        this.#draw();
      },
      onend: (error) => {
        this.#ended = error;
        this.#returnControl();
      },
    });
  }

  stop() {
    clearInterval(this.#ticker);
    this.#watching.stop();
    this.#returnControl();
  }

  #find = (selector) => this.#root.querySelector(selector);

  async #paint(jpeg) {
    const picture = await createImageBitmap(jpeg);
    const canvas = this.#find("canvas");
    if (canvas.width !== picture.width || canvas.height !== picture.height) {
      [canvas.width, canvas.height] = [picture.width, picture.height];
    }
    canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
    const isFirst = this.#paintedAt === null;
    this.#paintedAt = performance.now();
    if (isFirst) this.#draw();
  }

  #takeControl() {
    const listening = new AbortController();
    const link = control(this.#target, {
      onready: () => {
        this.#control.isReady = true;
        this.#tell("");
        const keys = this.#find("textarea");
        const onleave = () => this.#find(".live-control").focus();
        const onproblem = (text) => this.#tell(text);
        listen({ canvas: this.#find("canvas"), keys, send: link.send, onleave, onproblem, signal: listening.signal });
        // On a phone, the focus would raise a keyboard over half of the picture.
        if (matchMedia("(pointer: fine)").matches || !navigator.maxTouchPoints) keys.focus({ preventScroll: true });
      },
      onrefused: (error) => this.#tell(sentence(error)),
      onclose: () => {
        const hadIt = this.#control.isReady;
        this.#returnControl();
        this.#tell(hadIt ? "You no longer have control." : "Control could not be taken. Try again.");
      },
    });
    this.#control = { link, listening, isReady: false };
    this.#draw();
  }

  #returnControl() {
    if (this.#control) {
      if (document.activeElement === this.#find("textarea")) this.#find(".live-control").focus();
      this.#control.listening.abort();
      this.#control.link.close();
      // Or until the next state, this page's own name would be shown as somebody else's.
      if (this.#control.isReady) this.#state = { ...this.#state, controller: undefined };
      this.#control = null;
    }
    this.#draw();
  }

  #tell(text) {
    this.#note = { text, until: performance.now() + NOTE_MS };
    this.#draw();
  }

  /** A word for the link's state, its colour, and why the picture is not current, if it is not. */
  #health() {
    if (this.#ended?.code === "LEASE_ENDED") {
      return ["ended", "idle", `The lease has ended. ${ENDINGS[this.#ended.reason] ?? ""}`];
    }
    if (this.#ended) return ["closed", "bad", sentence(this.#ended)];
    if (this.#lost) return ["reconnecting", "bad", `${this.#lost} Reconnecting…`];
    if (!this.#state) return ["connecting", "busy", ""];
    const { problem } = this.#state;
    if (problem) return [this.#paintedAt === null ? "no picture" : "stale", "warn", sentence(problem)];
    return ["live", "good", ""];
  }

  #draw() {
    const [word, tone, trouble] = this.#health();
    const [state, now] = [this.#state, performance.now()];
    const inControl = Boolean(this.#control?.isReady);
    const hasPicture = this.#paintedAt !== null;
    this.#staleSince = trouble ? (this.#staleSince ?? Date.now()) : null;
    const age = trouble && hasPicture && `This picture is from before ${clock(this.#staleSince)}.`;
    const left = this.#lost ? "time left unknown" : `${duration(this.#endsAt - now)} left`;
    this.#root.toggleAttribute("data-in-control", inControl);
    this.#root.toggleAttribute("data-stale", Boolean(trouble));
    draw(this.#root, [
      h(
        "div.live-top",
        { key: "top" },
        h(
          "div.live-about",
          null,
          h("h2", { id: "live-title", tabindex: -1 }, state ? (state.label ?? state.holder) : this.#target.leaseId),
          h("span", { key: "link", class: `badge live-link ${tone}`, role: "status" }, word),
          state && h("p.soft", null, dotted(this.#target.deviceName ?? `${state.platform} ${state.device}`, `held by ${state.holder}`, state.team && `team ${state.team}`, !this.#ended && left)),
        ),
        this.#controlButton(),
        this.#onclose && h("button", { key: "close", onclick: this.#onclose }, "Close"),
      ),
      h("div.live-browser", { key: "browser" }, state?.browser && !this.#ended ? this.#tabs(state.browser, inControl) : []),
      h(
        "div.live-stage",
        { key: "stage" },
        h("canvas", { key: "canvas", role: "img", "aria-label": "The device's screen", "data-painted": hasPicture ? "" : undefined }),
        h("textarea", {
          key: "keys",
          "aria-label": "Keys for the device. Shift+Escape leaves.",
          hidden: inControl ? undefined : "",
          autocomplete: "off", autocapitalize: "off", autocorrect: "off", spellcheck: "false",
        }),
        trouble && h("div.live-card", { key: "trouble" }, h("p", { role: "alert" }, trouble), age && h("p.soft", null, age)),
        !trouble && state?.browser?.dialog && this.#dialog(state.browser.dialog, inControl),
        !trouble && !hasPicture && !state?.browser?.dialog && h("p.soft", { key: "waiting" }, "Waiting for a picture…"),
      ),
      h(
        "div.live-foot",
        { key: "foot" },
        h("p", { key: "note", role: "status" }, this.#note.until > now && this.#note.text ? this.#note.text : this.#advice()),
        inControl && this.#deviceButtons(state),
      ),
    ]);
  }

  #advice() {
    if (!this.#state || this.#ended || this.#lost) return "";
    if (this.#control?.isReady) return "You have control, and the holder has been told. Shift+Esc frees the keyboard.";
    if (this.#control) return "Taking control…";
    if (this.#state.controller) return `${this.#state.controller} has control.`;
    if (!this.#state.takesInput) return "This device takes no input, so it can only be watched.";
    return this.#target.canControl ? "You are watching. Nothing that you do reaches the device." : "You can watch, but not take control.";
  }

  #controlButton() {
    const state = this.#state;
    if (!this.#target.canControl || !state?.takesInput) return null;
    const isOff = !this.#control && Boolean(state.controller || this.#lost || this.#ended);
    const onclick = () => (this.#control ? this.#returnControl() : isOff || this.#takeControl());
    // Not `disabled`, which would drop the keyboard's focus.
    const props = { key: "control", "aria-disabled": String(isOff), onclick };
    return h("button.primary.live-control", props, this.#control ? "Return control" : "Take control");
  }

  #tabs({ tabs = [], shown }, inControl) {
    const tab = ({ id, title, url }) => {
      const props = { title: dotted(title, url), "aria-current": String(id === shown) };
      const onclick = () => this.#control?.link.send({ type: "tab", id });
      const inner = inControl ? h("button", { ...props, onclick }, title || url) : h("span", props, title || url);
      return h("li", { key: id }, inner);
    };
    return [
      h("ul.live-tabs", { key: "tabs", "aria-label": "Tabs" }, tabs.map(tab)),
      h("p.live-address", { key: "address", tabindex: 0, "aria-label": "Address" }, tabs.find(({ id }) => id === shown)?.url),
    ];
  }

  #dialog({ kind, message }, inControl) {
    const answer = (accept) => () => {
      this.#control?.link.send({ type: "dialog", accept, text: this.#find(".live-card input")?.value ?? "" });
      this.#find("textarea").focus({ preventScroll: true });
    };
    return h(
      "div.live-card",
      { key: "dialog", role: "alert" },
      h("p.soft", null, `The page is waiting for an answer to its ${kind} dialog.`),
      h("p", null, message),
      inControl && kind === "prompt" && h("input", { key: "answer", "aria-label": "Answer" }),
      inControl &&
        h(
          "div.live-buttons",
          { key: "buttons" },
          kind !== "alert" && h("button", { key: "no", onclick: answer(false) }, "Cancel"),
          h("button.primary", { key: "yes", onclick: answer(true) }, "OK"),
        ),
    );
  }

  #deviceButtons(state) {
    const press = (key) => () => {
      for (const action of ["down", "up"]) this.#control.link.send({ type: "key", action, key });
    };
    const keys = state?.platform === "android" ? Object.entries(ANDROID_KEYS) : [];
    return h(
      "div.live-buttons",
      { key: "buttons" },
      keys.map(([name, key]) => h("button", { key, onclick: press(key) }, name)),
      h("button.live-keyboard", { key: "keyboard", onclick: () => this.#find("textarea").focus() }, "Keyboard"),
    );
  }
}
