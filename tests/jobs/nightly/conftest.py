from tests.support.github_fixtures import git, github, project

__all__ = ["git", "github", "project"]
