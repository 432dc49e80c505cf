import unittest

from wordcount import count


class Count(unittest.TestCase):
    def test_words(self):
        self.assertEqual(count("one two\nthree\n"), 3)
