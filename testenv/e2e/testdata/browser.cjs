// Opens a page in headless Chromium: browser.cjs CHROMIUM
// Each line of input is a command and its argument. After each, it prints what the page shows, as a line of JSON.
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

// lowestContrast runs in the page, and gives WCAG's ratio for the text that is hardest to read.
function lowestContrast() {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (...layers) => {
    for (const [colour, alpha] of layers) {
      [pixel.fillStyle, pixel.globalAlpha] = [colour, alpha];
      pixel.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = element => element.checkVisibility() && [...element.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map(element => {
    const behind = [];
    let opacity = 1;
    for (let at = element; at; at = at.parentElement) {
      behind.unshift([getComputedStyle(at).backgroundColor, 1]);
      opacity *= getComputedStyle(at).opacity;
    }
    const ratio = luminance(...behind) / luminance([getComputedStyle(element).color, opacity]);
    return Math.max(ratio, 1 / ratio);
  }));
}

async function main([executablePath]) {
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const context = await browser.newContext({ viewport: { width: 1100, height: 800 } });
  const faults = [];
  let page;

  const commands = {
    // Each address has its own tab: a page goes on polling while it is being left, which must not count against the next.
    async open(url) {
      await page?.close();
      page = await context.newPage();
      page.on("pageerror", error => faults.push(error.message));
      page.on("console", message => message.type() === "error" && !/^Failed to load resource/.test(message.text()) && faults.push(message.text()));
      page.on("request", request => new URL(request.url()).origin !== new URL(url).origin && faults.push("a request for " + request.url()));
      await page.goto(url);
      await page.waitForSelector("h1");
    },
    look() {},
    screenshot: path => page.screenshot({ path, fullPage: true }),
    desktop: () => page.setViewportSize({ width: 1100, height: 800 }),
    light: () => page.emulateMedia({ colorScheme: "light" }),
    click: name => page.getByRole("button", { name, exact: true }).click(),
    select: selector => page.locator(selector).first().selectText(),
    phone: () => page.setViewportSize({ width: 360, height: 740 }),
    dark: () => page.emulateMedia({ colorScheme: "dark" }),
  };
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, ...words] = line.split(" ");
    await commands[command](words.join(" "));
    const view = await page.evaluate(() => ({
      verdict: document.querySelector("h1").textContent,
      level: document.getElementById("verdict").className,
      smallestButton: Math.floor(Math.min(1000, ...[...document.querySelectorAll("button")].flatMap(button => [button.offsetWidth, button.offsetHeight]))),
      title: document.title,
      text: document.body.innerText,
      selected: getSelection().toString(),
      elements: [...new Set([...document.body.querySelectorAll("*")].map(element => element.localName))],
      problems: document.querySelectorAll(".problem").length,
      cells: document.querySelectorAll(".cells i").length,
      plots: [...document.querySelectorAll(".series")].map(path => path.getAttribute("d")),
      background: getComputedStyle(document.body).backgroundColor,
      overflows: document.documentElement.scrollWidth > innerWidth,
      height: document.documentElement.scrollHeight,
    }));
    console.log(JSON.stringify({ ...view, contrast: await page.evaluate(lowestContrast), faults }));
  }
  await browser.close();
}

main(process.argv.slice(2));
