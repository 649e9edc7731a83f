// The address's fragment says what is on show, so that any view can be linked to.
import { redraw } from "./live.js";

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (to) => `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value))}`;

// adjust changes part of the view, and adds nothing to the browser's history.
export function adjust(changes) {
  history.replaceState(null, "", link({ ...route(), ...changes }));
  redraw();
}
