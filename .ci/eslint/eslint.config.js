import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  js.configs.recommended,
  {
    files: ["internal/front/console/assets/*.js"],
    // Without these, a forgotten import of the same name would pass for the window's property.
    languageOptions: { globals: { ...globals.browser, name: "off", stop: "off", find: "off", status: "off", event: "off" } },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-var": "error",
      "no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "no-restricted-properties": ["error",
        ...markup.map((property) => ({ property, message: "Build nodes with dom.js, so that users' text stays text." })),
        { object: "Date", property: "now", message: "Use clock.js, which has the server's time." }],
    },
  },
];
