"""The assignment of questions to splits, with lists and dictionaries in one process."""

import hashlib
from collections import defaultdict


def merge_groups(all_keys):
    """Return the group of each question. Merged groups take the smallest name."""
    groups = [keys.group for keys in all_keys]
    for link in {link for keys in all_keys if not keys.has_gold_path for link in keys.links}:
        linked = {group for group, keys in zip(groups, all_keys, strict=True) if link in keys.links}
        groups = [min(linked) if group in linked else group for group in groups]
    return groups


def assign_splits(groups, ratios, seed):
    """Return the index in `ratios` of each question's split. None is a group of one question."""
    members = defaultdict(list)
    for question_index, group in enumerate(groups):
        members[str(question_index) if group is None else f"group {group}"].append(question_index)
    capacities = [round(len(groups) * ratio / sum(ratios)) for ratio in ratios]
    split_indices = [0] * len(groups)
    for group in sorted(members, key=lambda group: hashlib.sha256(f"{seed} {group}".encode()).digest()):
        group_size = len(members[group])
        split_index = next((index for index in range(len(ratios) - 1, 0, -1) if group_size <= capacities[index]), 0)
        capacities[split_index] -= group_size
        for question_index in members[group]:
            split_indices[question_index] = split_index
    return split_indices
