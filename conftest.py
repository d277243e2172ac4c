# The installed package loads the plugin by itself; this covers runs with plugin autoloading off.
pytest_plugins = ["tokendyno.plugin"]
