"""The plan, from top to bottom. Each rule takes the table of samples and the job, and returns a table."""

from __future__ import annotations

from beam_pipelines.job.job import Job
from beam_pipelines.stages.plan import (
    classes,
    corrections,
    families,
    folder_labels,
    join,
    keys,
    labels,
    mask_classes,
    meeting,
    memory,
    objects,
    paired,
    selection,
    splits,
    where,
)
from beam_pipelines.stages.plan.samples import Samples

UNDERSTANDING = (
    classes.take_class_map,
    # A sample starts in the split that the user or its source gives it, or else in `train`.
    splits.take_given_splits,
    # Label files, annotations and the sources' own fields add their columns. Their splits come first.
    join.join_tables,
    splits.join_namesakes,
    objects.find_unturned,
    # Folders are classes, apart from those that wrap a dataset or may be splits.
    folder_labels.ask_about_split_folders,
    folder_labels.label_by_folders,
    labels.label_by_own_columns,
    labels.label_by_pattern,
    # Labels from a table or a pattern replace the source's. A sample that they do not list is filtered.
    labels.prefer_listed_labels,
    paired.ask_about_unlisted_parts,
    # A converted input knows its families by its own keys.
    families.find_families,
    # From here on, a key is the one that the record will have.
    keys.make_keys_unique,
    corrections.join_listed_groups,
    memory.recognise,
    classes.number_labels,
    classes.apply_class_files,
    classes.keep_earlier_ids,
    meeting.number_tags,
    meeting.number_objects,
    objects.settle_twins,
    mask_classes.number_masks,
    corrections.relabel,
    classes.drop_unlisted_classes,
    # A trial obeys this too, so that it reads no sample that the job would not.
    where.keep_where,
)
"""These settle what each sample is. They work on any part of the input, so a trial can run them."""

CHOOSING = (
    classes.require_mapped_classes,
    memory.refuse_removals,
    selection.drop_duplicates,
    # This follows --dedupe, or a copy would take the place of what is dropped.
    corrections.drop_listed,
    selection.keep_first,
    selection.drop_small_classes,
    selection.keep_class_fraction,
    selection.limit_classes,
    selection.keep_fraction,
    selection.limit,
    selection.keep_fetched,
    selection.require_training,
    paired.refuse_unpaired_inputs,
    families.ask_about_groups,
    splits.carve_splits,
    splits.carve_folds,
    memory.remember,
    # This follows splitting, so that the other splits are the same whatever the share.
    selection.thin_training,
    labels.mark_unlabelled_splits,
)
"""These choose the samples and deal them out. `order.arrange` then gives each its position."""


def apply_rules(samples: Samples, job: Job, *, until_splitting: bool = False) -> Samples:
    for rule in UNDERSTANDING if samples.findings.is_partial else (*UNDERSTANDING, *CHOOSING):
        if until_splitting and (rule is splits.carve_splits or samples.findings.awaits_sizes):
            break
        samples = rule(samples, job)
    return samples
