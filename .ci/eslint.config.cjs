const { browser, node } = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["src/**/*.mjs"], languageOptions: { globals: browser } },
  { files: ["tests/**/*.mjs"], languageOptions: { globals: { ...browser, ...node } } },
];
