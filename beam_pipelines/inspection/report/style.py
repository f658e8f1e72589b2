"""The page's style sheet."""

SPLIT_COLOURS = ("#3b6fd4", "#e0902f", "#2f9e83", "#a063c9", "#d1587b", "#7d8896")

STYLE = """
:root { color-scheme: light dark; --paper: #f6f6f3; --card: #fff; --well: #efefeb; --line: #e3e3de;
  --ink: #1b1e23; --faint: #646a74; --good: #1f7a55; --warn: #a15c00; --bad: #bb3327; }
@media (prefers-color-scheme: dark) { :root { --paper: #14161a; --card: #1d2026; --well: #282c33;
  --line: #30343c; --ink: #e9eaec; --faint: #9aa1ac; --good: #5bc99a; --warn: #edb04e; --bad: #ff8577; } }
* { box-sizing: border-box; }
body { max-width: 1140px; margin: 0 auto; padding: 44px 24px 72px; background: var(--paper);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 34px; line-height: 1.2; letter-spacing: -.02em; }
h2 { margin: 48px 0 2px; font-size: 21px; letter-spacing: -.01em; }
h3, th, .eyebrow { margin: 0 0 8px; color: var(--faint); font-size: 12px; font-weight: 600; }
.eyebrow { letter-spacing: .08em; text-transform: uppercase; }
p { max-width: 80ch; margin: 4px 0 14px; color: var(--faint); }
code { padding: 2px 6px; border-radius: 5px; background: var(--well); font: 13px ui-monospace, monospace; }
nav { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr));
  gap: 12px; margin-top: 24px; }
nav a, .card { padding: 14px 16px; border: 1px solid var(--line); border-radius: 12px;
  background: var(--card); }
nav a { color: var(--faint); font-size: 13px; text-decoration: none; }
nav a[href]:hover { border-color: var(--faint); }
nav b { display: block; font-size: 28px; line-height: 1.25; }
.good { color: var(--good); } .warn { color: var(--warn); } .bad { color: var(--bad); }
.cards { display: flex; flex-wrap: wrap; gap: 12px; margin: 12px 0; }
.cards.even > .card { flex: 1 1 300px; min-width: fit-content; }
.card { min-width: 0; overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 0 5px 18px; text-align: right; white-space: nowrap; }
th:first-child, td:first-child { min-width: 80px; padding-left: 0; text-align: left; white-space: normal; }
tbody tr + tr td, thead + tbody td { border-top: 1px solid var(--line); }
td:has(.bar) { width: 50%; }
.words td { text-align: left; white-space: normal; }
.bar { display: flex; gap: 1px; height: 10px; }
.bar i { min-width: 2px; border-radius: 2px; }
.dot { display: inline-block; width: 8px; height: 8px; margin-right: 5px; border-radius: 50%; }
.pictures { display: flex; flex-wrap: wrap; gap: 14px 12px; }
figure { width: 106px; margin: 0; color: var(--faint); font-size: 11px; line-height: 1.5; }
figure img, .rest { display: block; width: 106px; height: 106px; margin-bottom: 5px; border-radius: 8px;
  background: var(--well); object-fit: contain; outline: 1px solid var(--line); outline-offset: -1px; }
.rest { display: grid; place-items: center; color: var(--faint); }
figcaption > * { display: block; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
figcaption b { color: var(--ink); font-size: 13px; font-weight: 600; }
figcaption .key { white-space: normal; line-height: 1.3; }
"""
