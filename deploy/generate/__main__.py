from deploy.generate.files import ROOT, generated_files

for path, text in generated_files().items():
    path.write_text(text, "utf-8")
    print(path.relative_to(ROOT))
