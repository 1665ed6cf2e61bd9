"""Click through checkout. It has no timeout of its own: that is timeward's job."""

import shutil
import sys

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch_persistent_context(
        ".browser-profile", executable_path=shutil.which("chromium")
    )
    page = browser.new_page()
    page.goto(sys.argv[1])
    print("waiting for #pay")
    page.click("#pay", timeout=0)
    print("paid")
    browser.close()
