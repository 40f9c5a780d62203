// Keeps a served page's figures fresh, and says so when it cannot. A large profile may take long to build and is fetched
// seldom, so a cheap ping beside it finds out whether the daemon is still there.
"use strict";

const REFRESH_MILLIS = 2000; // Each refresh has the daemon build a profile, so this is slower than top.
const LONGEST_REST_MILLIS = 30000;
// A daemon that hangs is noticed within the sum of these two.
const PING_MILLIS = 2000;
const PING_PATIENCE_MILLIS = 4000;
const SLOW_MILLIS = 6000;
const LONGEST_CLICK_MILLIS = 1000;

function troubleText(error) {
  if (error.status === 401) return "The daemon no longer takes this page's token; reload the page to give it the new one.";
  return error.status ? `The daemon refuses (${error.status}): ${error.message}.` : "The daemon is gone, or does not answer.";
}

class Connection {
  constructor(onData) {
    this.onData = onData;
    this.received = Date.now();
    this.due = performance.now() + REFRESH_MILLIS;
    setTimeout(() => this.watch(), PING_MILLIS);
    // A click is lost if what was pressed has been replaced by the time that it is released.
    document.onpointerdown = ({ button }) => (this.pressed = button === 0 ? performance.now() : 0);
    document.onpointerup = document.onpointercancel = () => (this.pressed = 0);
  }

  async get(path, signal) {
    // The page's own address may hold a password, which fetch refuses. The header keeps the browser from asking for one.
    const reply = await fetch(`${location.origin}${location.pathname}${path}`, { signal, headers: { "X-Requested-With": "allocprof" } });
    const text = await reply.text();
    if (!reply.ok) throw Object.assign(new Error(text.trim().slice(0, 300) || reply.statusText), { status: reply.status });
    return text;
  }

  async watch() {
    try {
      await this.get("ping", AbortSignal.timeout(PING_PATIENCE_MILLIS));
      this.pingTrouble = "";
    } catch (error) {
      this.pingTrouble = this.dataTrouble = troubleText(error);
      this.request?.abort();
      this.due = 0;
    }
    const isWanted = byId("follow").checked && !document.hidden;
    if (!this.pingTrouble && !isWanted) this.dataTrouble = "";
    if (!this.pingTrouble && isWanted && !this.request && performance.now() >= this.due) this.refresh();
    this.report();
    setTimeout(() => this.watch(), PING_MILLIS);
  }

  async refresh() {
    this.request = new AbortController();
    this.asked = performance.now();
    try {
      const text = await this.get(`page.json${location.search}`, this.request.signal);
      if (!this.pressed || performance.now() - this.pressed > LONGEST_CLICK_MILLIS) {
        this.onData(JSON.parse(text));
        this.received = Date.now();
      }
      this.dataTrouble = "";
      // A large profile is fetched less often, to spare the daemon and the browser.
      this.due = performance.now() + Math.min(5 * (performance.now() - this.asked), LONGEST_REST_MILLIS);
    } catch (error) {
      this.dataTrouble = troubleText(error);
    }
    this.request = null;
    this.report();
  }

  report() {
    const isSlow = this.request && performance.now() - this.asked > SLOW_MILLIS;
    const trouble = this.pingTrouble || (isSlow ? "The daemon is slow to answer." : this.dataTrouble);
    const text = trouble ? `${trouble} These figures are from ${clockText(this.received)}.` : "";
    // A screen reader would read the alert again each time that it is set.
    if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
    byId("trouble").hidden = !trouble;
  }
}
