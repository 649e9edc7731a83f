// What users wrote, made visible: nothing in it is blank, a box, or able to reorder its neighbours.
import { html } from "./dom.js";

// Joiners are spared, as emoji and several scripts are written with them.
const unseen = /(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const layout = "\t\n\r";

const hex = (n, digits) => n.toString(16).padStart(digits, "0");

function escape(character) {
  const code = character.codePointAt(0);
  return code < 0x80 ? `\\x${hex(code, 2)}` : `\\u{${hex(code, 4)}}`;
}

const escapeProse = (text) => text.replace(unseen, (c) => (layout.includes(c) ? c : escape(c)));

export const prose = (text) => html("bdi", {}, escapeProse(text));

// name shows an id or a queue, where even a space at either end makes it another name.
export const name = (text) => html("bdi", {}, text.replace(unseen, escape).replace(/^\s+|\s+$/g, (spaces) => "␣".repeat(spaces.length)));

// trim removes what comes along when a name is copied from a ticket or a chat.
export const trim = (text) => text.replace(/^[\s\p{Cf}]+|[\s\p{Cf}]+$/gu, "");

// payloadOf returns a timer's payload as bytes, all of it as text, and how that text is written.
export function payloadOf({ payload = "", payload_base64: base64 }) {
  if (base64) {
    const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
    return { bytes, text: Array.from(bytes, (b) => hex(b, 2)).join(" "), form: "in hex" };
  }
  const bytes = new TextEncoder().encode(payload);
  if (escapeProse(payload) === payload) return { bytes, text: payload };
  return { bytes, text: escapeProse(payload.replaceAll("\\", "\\\\")), form: "escaped" };
}
