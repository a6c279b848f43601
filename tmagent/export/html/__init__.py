"""One HTML file that runs a machine's weights in a browser, with no network."""
