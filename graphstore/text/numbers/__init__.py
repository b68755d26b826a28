"""The grammar of numbers, amounts and dates in English text."""
