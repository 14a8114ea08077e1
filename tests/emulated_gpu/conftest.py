from tests.device import DEVICES

# The emulator's own tests import CuPy, and mean nothing on a real GPU.
collect_ignore_glob = [] if DEVICES.emulated else ["test_*.py"]
