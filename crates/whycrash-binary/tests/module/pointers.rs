//! The pointers in an image's data, whether relocations list them or not.

use whycrash_binary::image::{Image, Target};

use crate::workshop::Workshop;

const SOURCE: &str = "__attribute__((constructor)) void early(void) {}
    void (*const fixed)(void) = early; void (*changing)(void) = early; long number = 12;
    int main(void) { return 0; }";

#[test]
fn are_the_same_one_by_one_and_all_together() {
    let workshop = Workshop::new();
    std::fs::write(workshop.path("pointers.c"), SOURCE).unwrap();
    for flags in ["-pie -fpie", "-no-pie -fno-pie"] {
        workshop.run(&format!("cc {flags} -Wl,-z,relro pointers.c -o pointers"));
        let [early, fixed, changing, number] = ["early", "fixed", "changing", "number"]
            .map(|name| workshop.numbers(&format!("nm --radix d pointers | awk '$3 == \"{name}\" {{ print $1 }}'"))[0]);
        let file = std::fs::read(workshop.path("pointers")).unwrap();
        let image = Image::parse(&file).unwrap();

        let at = |slot| image.pointer_at(slot).map(|pointer| (pointer.target, pointer.fixed));
        assert_eq!([at(fixed), at(changing)], [true, false].map(|fixed| Some((Target::Address(early), fixed))));
        assert_eq!([at(number), at(changing + 1)], [None, None]);
        assert!(image.initialisers.contains(&early));
        assert_eq!(image.span().filter_map(|slot| image.pointer_at(slot)).collect::<Vec<_>>(), image.pointers());
    }
}
