from tests.write.places import place  # noqa: F401 - a fixture
