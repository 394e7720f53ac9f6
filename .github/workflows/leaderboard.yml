name: Leaderboard

on:
  pull_request:
    paths: ["leaderboards/**"]
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -c constraints.txt -e '.[dev]' -r leaderboards/plugins.txt
      - name: The records are whole, and the tables are what they give
        run: pytest tests/test_published.py
      - name: One submitted record, drawn at random, holds when run again
        if: github.event_name == 'pull_request'
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          git diff -z --name-only --diff-filter=AM "$BASE"...HEAD -- leaderboards/records |
            shuf -z -n 1 | xargs -0 -r urbanbench verify
      - run: urbanbench leaderboard leaderboards -o site/index.html
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    if: github.event_name == 'push'
    needs: check
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
