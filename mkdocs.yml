site_name: agentgym
site_description: Gymnasium environments for language and vision-language agents, and the trainers that teach them
use_directory_urls: false # so that the built pages also open from the disk, though search needs `mkdocs serve`

theme:
  name: material
  font: false # the site fetches nothing
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            docstring_section_style: list
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Examples: examples.md
  - How-to:
      - Benchmark an endpoint: how-to/benchmark-an-endpoint.md
      - Evaluate your own agent: how-to/evaluate-your-own-agent.md
      - Train on your own questions: how-to/train-on-your-questions.md
      - Train on a reward function: how-to/train-on-a-reward-function.md
      - Learn from another agent: how-to/learn-from-another-agent.md
      - Train on several environments: how-to/mix-environments.md
      - Train from TRL: how-to/train-from-trl.md
      - Train in stages: how-to/train-in-stages.md
      - Resume and scale a run: how-to/resume-and-scale.md
      - Fix a run that does not learn: how-to/fix-a-run.md
      - Compare methods: how-to/compare-methods.md
      - Work in a notebook: how-to/work-in-a-notebook.md
      - Add an environment: how-to/add-an-environment.md
      - Add an algorithm: how-to/add-an-algorithm.md
      - Add a loss: how-to/add-a-loss.md
  - Glossary: glossary.md
  - API:
      - Training and evaluation: api/trainers.md
      - Python objects as settings: python-objects.md
      - Name clashes: name-clashes.md
      - Algorithms and losses: api/algorithms.md
      - Environments: api/agentgym.md
      - Wrappers: api/wrappers.md
  - Reference:
      - The environment contract: environments.md
      - Text games:
          - ALFWorld: alfworld.md
          - ALFWorld's files: data.md
          - Household: household.md
          - BabyAI: babyai.md
      - Code:
          - Programming tasks: code.md
          - The sandbox: sandbox.md
      - Questions:
          - Search-QA: search-qa.md
          - Mathematics: math.md
          - Science: science.md
          - Reasoning: reasoning.md
          - VideoQA: video-qa.md
          - Question files: questions.md
          - Grading: grading.md
          - Retrieval: retrieval.md
      - Prompts, rewards and tools: prompts.md
      - Reply formats: reply-formats.md
      - Block worlds:
          - VoxelCraft: voxelcraft.md
          - Minecraft: minecraft.md
          - Tasks and actions: block-tasks.md
      - Vector environments: vector.md
      - OpenEnv: openenv.md
      - Training:
          - Settings and run folders: training.md
          - Weights & Biases: wandb.md
          - Prompts and wrappers: wrappers.md
          - Rewards and judges: rewards.md
          - Images, video and sound: vision.md
          - The small models: nano.md
          - The published presets: presets.md
          - Fitting a GPU: memory.md
          - vLLM: vllm.md
          - FSDP2 and Ray: scaling.md
      - Methods:
          - What they share: algorithms.md
          - Losses: losses.md
          - GROW: methods/grow.md
          - StepOPSD: methods/stepopsd.md
          - OPPO: methods/oppo.md
          - SDPO and distillation: methods/sdpo.md
          - AVATAR: methods/avatar.md
          - The GRPO family: methods/baselines.md
          - PPO, HGPO and G2PO: methods/step-baselines.md
          - SFT: methods/sft.md
      - Benchmarking:
          - Evaluation and suites: evaluation.md
          - Endpoints: endpoints.md
          - Sweeps and comparisons: comparing.md
          - The report: report.md
          - Auditing credit: audit.md
          - Chat files: export.md
  - Measurements:
      - What RL gains: learning.md
      - Baselines on ALFWorld: baselines.md
      - A pretrained model learns: pretrained.md
      - Other results: results.md
      - Tuning small models: tuning.md
      - Speed and memory: speed.md
      - What has been verified: verified.md
  - The code:
      - Architecture: architecture.md
      - Contributing: contributing.md
