load_from:
  - python_module:
      module_name: mantrix_assets
      location_name: mantrix_assets
