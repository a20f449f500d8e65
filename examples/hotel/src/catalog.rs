//! The fixed facts of the chain. Places are real; hotels and agencies are made up. Prices are in
//! centavos.

pub struct Hotel {
    pub name: &'static str,
    pub city: &'static str,
    /// As staff typed it: the mapping forgives case, accents and spaces, but not "Sta. Catarina".
    pub state: &'static str,
    pub stars: i32,
    pub rate: i64,
}

const fn hotel(
    name: &'static str,
    city: &'static str,
    state: &'static str,
    stars: i32,
    rate: i64,
) -> Hotel {
    Hotel { name, city, state, stars, rate }
}

pub const HOTELS: [Hotel; 12] = [
    hotel("Tick Paulista", "São Paulo", "São Paulo", 4, 52_000),
    hotel("Tick Serra", "Campos do Jordão", "SAO PAULO", 4, 61_000),
    hotel("Tick Copacabana", "Rio de Janeiro", "Rio de Janeiro", 5, 89_000),
    hotel("Tick Inconfidência", "Ouro Preto", "Minas Gerais", 3, 31_000),
    hotel("Tick Pelourinho", "Salvador", "Bahia ", 4, 43_000),
    hotel("Tick Iracema", "Fortaleza", "Ceara", 3, 29_000),
    hotel("Tick Boa Viagem", "Recife", "Pernambuco", 4, 38_000),
    hotel("Tick Cataratas", "Foz do Iguaçu", "Paraná", 5, 74_000),
    hotel("Tick Jurerê", "Florianópolis", "Sta. Catarina", 4, 56_000),
    hotel("Tick Hortênsias", "Gramado", "rio grande do sul", 4, 58_000),
    hotel("Tick Planalto", "Brasília", "Distrito Federal", 4, 41_000),
    hotel("Tick Rio Negro", "Manaus", "Amazonas", 3, 33_000),
];

pub const ROOMS_PER_HOTEL: usize = 40;
/// With the price as a percentage of the hotel's rate.
pub const ROOM_TYPES: [(&str, i64); 4] =
    [("standard", 100), ("standard", 100), ("luxo", 145), ("suíte", 220)];
/// Prices by month as a percentage: summer, Carnival and the July holidays cost more.
pub const SEASON: [i64; 12] = [135, 140, 100, 95, 85, 90, 120, 90, 95, 100, 105, 130];
pub const ITEMS: [(&str, i64); 8] = [
    ("Água de coco", 1_200),
    ("Caipirinha", 3_200),
    ("Pão de queijo", 1_450),
    ("Moqueca", 11_800),
    ("Feijoada", 8_900),
    ("Lavanderia", 4_500),
    ("Estacionamento", 4_000),
    ("Massagem", 22_000),
];
/// With the commission in percent.
pub const AGENCIES: [(&str, f64); 3] =
    [("ota_arara", 15.0), ("ota_boto", 17.5), ("ota_caju", 12.9)];
pub const PAYMENTS: [&str; 5] = ["pix", "pix", "crédito", "débito", "boleto"];
pub const GUEST_STATES: [&str; 14] =
    ["SP", "SP", "SP", "RJ", "RJ", "MG", "MG", "RS", "PR", "SC", "BA", "PE", "DF", "GO"];
