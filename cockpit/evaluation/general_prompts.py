"""Short general prompts that show what training has cost, each with a pattern for a right reply."""

import re
from typing import NamedTuple

LONGEST_REPLY = 48


class GeneralPrompt(NamedTuple):
    skill: str
    text: str
    pattern: str

    def is_met_by(self, answer: str) -> bool:
        return re.search(self.pattern, answer.strip(), re.DOTALL) is not None


_BY_SKILL = {
    "facts": {
        "What is the capital of France? Answer briefly.": "(?i)paris",
        "Which planet do people live on?": "(?i)earth",
        "What is 2 plus 3?": r"(?i)\b(5|five)\b",
        "How many days are in a week? Answer briefly.": r"(?i)\b(7|seven)\b",
        "Who wrote Romeo and Juliet? Answer briefly.": "(?i)shakespeare",
        "What is frozen water called? Answer briefly.": r"(?i)\bice\b",
        "What is the opposite of hot?": r"(?i)\b(cold|cool)\b",
        "Which month comes after March? Answer briefly.": "(?i)april",
    },
    "instructions": {
        "Repeat this sentence: The lantern is green.": "(?i)the lantern is green",
        "Write one short sentence with the word river in it.": r"(?i)^(?=.*\briver)(\S+\s+){2,}",
        "Translate into French: Thank you.": "(?i)merci",
        "Correct the spelling: I like choclate.": "(?i)chocolate",
        "Say hello to Maria in one sentence.": "(?i)^(?=.*maria).*(hello|hi|greetings)",
        "Tom has a dog called Biscuit. What is the dog called?": "(?i)biscuit",
        "Give the plural of the word child.": "(?i)children",
        "Put this in the past tense: She walks home.": "(?i)walked",
    },
    "formats": {
        "Answer yes or no. Is fire hot?": r"(?i)^\W*yes\b",
        "List three fruits as a numbered list.": r"1[.)].*2[.)].*3[.)]",
        "List three colors as bullet points.": r"(?m)(^\s*[-*•] .*){3}",
        'Write a JSON object with the key "city" and the value "Oslo".': r'\{.*"city"\s*:\s*"Oslo".*\}',
        "Write the word garden in capital letters.": "GARDEN",
        "Count from 1 to 5, separated by commas.": r"1, ?2, ?3, ?4,( and)? ?5",
        "Write a Python function called double that doubles a number.": r"def double\w*\(",
        "Ask me one short question about my day.": r"(?i)\byour?\b.*\?",
    },
}
GENERAL_PROMPTS = [
    GeneralPrompt(skill, text, pattern) for skill, some in _BY_SKILL.items() for text, pattern in some.items()
]
