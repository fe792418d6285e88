import os
import shutil
import sys
from urllib.parse import urlsplit

from selenium import webdriver

options = webdriver.ChromeOptions()
options.debugger_address = urlsplit(os.environ["SIMLEASE_DEVICE_ADDRESS"]).netloc
# chromedriver runs on this machine, and must have the leased browser's major version.
service = webdriver.ChromeService(shutil.which("chromedriver"))
with webdriver.Chrome(options, service) as driver:
    driver.get(sys.argv[1])
    print(driver.title, driver.execute_script("return `${innerWidth}x${innerHeight}`"))
