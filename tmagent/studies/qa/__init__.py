"""Answering questions directly, from many retrieved passages, and from a few."""

from tmagent.studies.qa.answers import QuestionAnswering

__all__ = ["QuestionAnswering"]
